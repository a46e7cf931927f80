"""The report of a run, for the terminal, Markdown, CSV, HTML and notebooks."""

import base64
import math
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from aot_chain.errors import MissingExtra
from aot_chain.evaluation import controls, effect, failures, paper
from aot_chain.evaluation.log import Log
from aot_chain.evaluation.metrics import Interval, MethodFigures, interval, read_figures
from aot_chain.evaluation.tables import Table, markdown_text
from aot_chain.outputs import NAME
from aot_chain.text import clip
from aot_chain.views import html
from aot_chain.views.parts import inert

_BOUNDS_OF_MEANS = {"coherence": (1, 10), "words": (0, 1), "letters": (0, 1), "match": (0, 1)}
"""The range of each built-in score that is graded. The others are 0 or 1 for each run."""
_SPENDING = {
    "queries": "queries",
    "input_tokens": "prompt tokens",
    "output_tokens": "completion tokens",
    "seconds": "seconds",
    "cost": "cost",
}
"""The column heading for each field of `Outcome` that says what a run spent."""


class _Scale(NamedTuple):
    """The range of a score, and whether its mean is a success rate (`is_share`) or is graded."""

    bounds: tuple[float, float]
    is_share: bool

    @classmethod
    def of(cls, measure: str, values: list[float], is_user_metric: bool) -> "_Scale":
        """Return the range and kind of the score named `measure`, given its `values` in all runs.

        A user's own metric is unbounded, unless all its values are 0 or 1.
        """
        if is_user_metric and not set(values) <= {0, 1}:
            return cls((-math.inf, math.inf), False)
        return cls(_BOUNDS_OF_MEANS.get(measure, (0, 1)), measure not in _BOUNDS_OF_MEANS)

    def show(self, found: Interval, sign: str = "") -> str:
        """Write an interval as in "80.0% (49.0 to 94.3)". For a difference, `sign` is "+"."""
        is_percent = self.bounds == (0, 1)
        if is_percent:
            mean, low, high = (f"{100 * value:{sign}.1f}" for value in found)
        else:
            mean, low, high = (f"{value:{sign}.2f}" for value in found)
        unit = "%" if is_percent and not sign else ""
        return f"{mean}{unit} ({low} to {high})"


def _csv_number(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:.6f}".rstrip("0").rstrip(".")


class Report:
    """The results of a comparison, read from its folder without calling a model.

    `scores[method][measure]` holds each mean with its 95% interval. `planned`, `finished` and
    `errors` count the runs in all, those that were scored, and those that ended in an error.
    """

    def __init__(self, folder: str | Path) -> None:
        log = Log(Path(folder))
        settings = log.read("run")
        if settings is None:
            raise ValueError(f"{folder} holds no run: `aot-chain bench --out {folder}` makes one")
        self.settings = settings
        self.columns: str = (log.read("data") or {}).get("columns", "")
        """A line that says how each of the data's columns was used."""
        self._controls = log.read("controls") or {"dfs": [], "random": []}

        all_figures = read_figures(log, settings["methods"])
        outcomes = [outcome for figures in all_figures.values() for outcome in figures.outcomes]
        self._errors = [error for figures in all_figures.values() for error in figures.errors]
        self.errors = len(self._errors)
        self.finished = len(outcomes)
        self.planned: int = settings["problems"] * settings["samples"] * len(all_figures)
        self._figures = {name: figures for name, figures in all_figures.items() if figures.outcomes}

        # The first measure is the main one. For a checked output, the user's metrics come first,
        # because they say more than `match` and `valid` do.
        is_checked_output = settings["task"] == NAME
        user_metrics = settings.get("metrics") or ()
        leading = user_metrics if is_checked_output else ["coherence"]
        measures = dict.fromkeys(name for outcome in outcomes for name in outcome.scores)
        self._measures = sorted(measures, key=lambda name: name not in leading)
        self._effect_tables: list[Table] = []
        if is_checked_output and self._figures:
            self._effect_tables = effect.tables(log, self._measures[0])
        self._scales = {
            measure: _Scale.of(
                measure,
                [outcome.scores.get(measure, 0) for outcome in outcomes],
                is_user_metric=measure in user_metrics,
            )
            for measure in self._measures
        }
        self._failed = failures.read(log)
        self.scores = {name: self._intervals(figures) for name, figures in self._figures.items()}

    def _intervals(self, figures: MethodFigures) -> dict[str, Interval]:
        """Return a method's mean and interval for each measure that it has values for."""
        intervals = {}
        for measure in self._measures:
            values = list(figures.by_problem(measure).values())
            if values:
                scale = self._scales[measure]
                intervals[measure] = interval(values, scale.bounds, scale.is_share)
        return intervals

    @property
    def title(self) -> str:
        """A line that names the task, model and data, and says if any runs are unfinished."""
        settings = self.settings
        title = f"{settings['task']} on {settings['model']}: "
        title += f"{settings['problems']:,} problems of {settings['data']}"
        if settings["samples"] > 1:
            title += f", {settings['samples']} samples each at temperature 0.7"
        if self.finished < self.planned:
            title += f". {self.finished:,} of {self.planned:,} runs are finished"
            if self.errors:
                title += f", and {self.errors:,} ended in an error"
            title += "; the figures leave the rest out, and the same command resumes them"
            if self.errors:
                title += f". The first error: {clip(' '.join(self._errors[0].split()), 300)}"
        return str(title)

    @property
    def tables(self) -> list[Table]:
        """The report's tables, leaving out any that have no rows."""
        if not self._figures:
            return []
        tables = [
            self._results_table(),
            self._spending_table(),
            self._differences_table(),
            *self._effect_tables,
            self._chance_table(),
            self._failures_table(),
        ]
        return [table for table in tables if table.rows]

    def _picked_by(self, method: str) -> str:
        """Return what chose among a method's candidate answers, such as "vote" or "check".

        It is "model" only if the model chose in every run. If the runs name several other choosers,
        the first in alphabetical order is returned.
        """
        pickers = {outcome.picked_by for outcome in self._figures[method].outcomes}
        return min(pickers - {"model"}, default="model")

    def _results_table(self) -> Table:
        """Return each method's scores, beside the paper's if it reports the same measure."""
        data = self.settings["data"]
        paper_scores: dict[str, str] = {}
        if paper.MEASURES.get(data, "success") in self._measures:
            paper_scores = paper.FIGURES.get(data, {})
        rows = []
        for name, intervals in self.scores.items():
            cells = [
                self._scales[measure].show(intervals[measure]) if measure in intervals else ""
                for measure in self._measures
            ]
            rows.append([name, *cells, self._picked_by(name)])
        header = ["method", *self._measures, "picked by"]
        note = "With 95% intervals. 'Picked by' says what chose among several candidates."
        if any(self._picked_by(name) == "search" for name in self.scores):
            note += (
                " Where it says 'search', code searched among the model's candidates, which is not"
                " the paper's method."
            )
        if self.columns:
            note += f" The data's columns were read as {self.columns}."
        if paper_scores:
            header.append("the paper's GPT-4")
            rows = [[name, *rest, paper_scores.get(name, "")] for name, *rest in rows]
            note += " The last column is the paper's, not this run's."
        return Table("Results", header, rows, note)

    def _spending_table(self) -> Table:
        """Return each method's mean calls, tokens, seconds and cost for a problem."""

        def cells(figures: MethodFigures) -> list[str]:
            about = "~" if any(outcome.estimated for outcome in figures.outcomes) else ""
            forms = ["{:.2f}", about + "{:,.0f}", about + "{:,.0f}", "{:.2f}", about + "${:.4f}"]
            means = map(figures.mean, _SPENDING)
            return [
                "unknown" if mean is None else form.format(mean)
                for form, mean in zip(forms, means, strict=True)
            ]

        rows = [[name, *cells(figures)] for name, figures in self._figures.items()]
        header = ["method", *_SPENDING.values()]
        return Table("Spent on a problem", header, rows, "Means; ~ marks an estimate.")

    def _differences_table(self) -> Table:
        """Return a table of how each method's main score differs from a base method's, by problem.

        The base is `aot` if it has finished runs, and otherwise the first method that has.
        """
        measure = self._measures[0]
        base = "aot" if "aot" in self._figures else next(iter(self._figures))
        base_scores = self._figures[base].by_problem(measure)
        scale = self._scales[measure]
        low, high = scale.bounds
        rows = []
        for name, figures in self._figures.items():
            gaps = [
                score - base_scores[problem]
                for problem, score in figures.by_problem(measure).items()
                if problem in base_scores
            ]
            if name != base and gaps:
                difference = scale.show(interval(gaps, (low - high, high - low)), "+")
                won = sum(gap > 0 for gap in gaps)
                lost = sum(gap < 0 for gap in gaps)
                rows.append([name, difference, str(won), str(lost)])
        header = ["method", f"{measure}, less {base}'s", "problems won", "problems lost"]
        note = "In points, on" if scale.bounds == (0, 1) else "On"
        return Table(
            "Paired differences", header, rows, f"{note} the same problems, with 95% intervals."
        )

    def _chance_table(self) -> Table:
        """Return a table of how often random legal moves solve the problems, as a control.

        Each AoT or ToT method has a row, in which the random search may visit as many nodes as that
        method did. There are no rows if the task cannot list its moves.
        """
        tries = self._controls["random"]
        rows = []
        for name, figures in self._figures.items():
            visited = {
                problem: nodes
                for problem, nodes in figures.by_problem("nodes").items()
                if problem < len(tries)
            }
            if visited and name.startswith(("aot", "tot")):
                counts = list(visited.values())
                rates = controls.chance([tries[problem] for problem in visited], counts)
                percentages = [f"{100 * rate:.1f}%" for rate in rates]
                rows.append([name, f"{fmean(counts):.1f}", *percentages])
        header = [
            "method",
            "nodes visited",
            "chance, as many on each problem",
            "chance, as many on average",
        ]
        note = f"Random legal moves under the same checker, {controls.TRIES} tries a problem."
        dfs_nodes = [nodes for nodes in self._controls["dfs"] if nodes]
        if dfs_nodes:
            note += f" Plain DFS solves {len(dfs_nodes)} of {len(tries)},"
            note += f" in {fmean(dfs_nodes):.1f} nodes on average."
        return Table("The chance control", header, rows, note)

    def _failures_table(self) -> Table:
        """Return each method's number of failed runs, by the kind of failure."""
        counts = {name: figures.error_classes() for name, figures in self._figures.items()}
        kinds = sorted({kind for found in counts.values() for kind in found})
        rows = [
            [name, *(str(found[kind]) for kind in kinds)] for name, found in counts.items() if found
        ]
        return Table("Failures", ["method", *kinds], rows)

    @cached_property
    def plots(self) -> dict[str, bytes]:
        """The report's plots, as PNG images by name. They need the `plot` extra."""
        from aot_chain.evaluation import plots

        main_scores = {
            name: intervals[self._measures[0]]
            for name, intervals in self.scores.items()
            if self._measures[0] in intervals
        }
        if not main_scores:
            return {}
        measure = self._measures[0]
        is_percent = self._scales[measure].bounds == (0, 1)
        return plots.draw(self._figures, main_scores, measure, is_percent, self._controls)

    def to_markdown(self) -> str:
        sections = [f"# {markdown_text(self.title)}", *(table.markdown() for table in self.tables)]
        return "\n\n".join(sections) + "\n"

    def to_csv(self) -> str:
        """Return the scores and spending as CSV, with a row of plain numbers for each method."""
        header = ["task", "model", "data", "method"]
        for measure in self._measures:
            header += [measure, f"{measure} low", f"{measure} high"]
        header += [*_SPENDING.values(), "picked by"]
        labels = [self.settings[key] for key in ("task", "model", "data")]
        rows = []
        for name, figures in self._figures.items():
            numbers: list[float | None] = []
            for measure in self._measures:
                if measure in self.scores[name]:
                    numbers.extend(self.scores[name][measure])
                else:
                    numbers.extend([None, None, None])
            numbers.extend(figures.mean(field) for field in _SPENDING)
            rows.append([*labels, name, *map(_csv_number, numbers), self._picked_by(name)])
        return Table("", header, rows).csv()

    def _html_body(self) -> str:
        parts = [f"<p><b>{html.text(self.title)}</b></p>", *(table.html() for table in self.tables)]
        try:
            for name, image in self.plots.items():
                source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
                parts.append(f'<p><img alt="{name}" src="{source}"></p>')
        except MissingExtra as error:
            parts.append(f'<p class="muted">{html.text(error)}</p>')
        return "".join([*parts, failures.html_of(self._failed)])

    def to_html(self) -> str:
        return html.page(self.title, self._html_body())

    def _repr_html_(self) -> str:
        return html.fragment(self._html_body())

    def __rich__(self) -> RenderableType:
        return Group(Text(inert(self.title), "bold"), *self.tables)

    def __repr__(self) -> str:
        return self.to_markdown()
