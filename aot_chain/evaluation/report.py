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

_MEANS = {"coherence": (1, 10), "words": (0, 1), "letters": (0, 1), "match": (0, 1)}
"""The other measures are shares."""
_SPENDING = {
    "queries": "queries",
    "input_tokens": "prompt tokens",
    "output_tokens": "completion tokens",
    "seconds": "seconds",
    "cost": "cost",
}


class _Scale(NamedTuple):
    bounds: tuple[float, float]
    is_share: bool

    @classmethod
    def of(cls, measure: str, values: list[float], is_own: bool) -> "_Scale":
        """A user's metric is a share if all its values are 0 or 1, and else any number."""
        if is_own and not set(values) <= {0, 1}:
            return cls((-math.inf, math.inf), False)
        return cls(_MEANS.get(measure, (0, 1)), measure not in _MEANS)

    def shown(self, found: Interval, sign: str = "") -> str:
        is_percent = self.bounds == (0, 1)
        mean, low, high = (
            f"{100 * v:{sign}.1f}" if is_percent else f"{v:{sign}.2f}" for v in found
        )
        return f"{mean}{'%' if is_percent and not sign else ''} ({low} to {high})"


class Report:
    """`scores[method][measure]` holds each mean with its 95% interval."""

    def __init__(self, folder: str | Path) -> None:
        log = Log(Path(folder))
        if (settings := log.read("run")) is None:
            raise ValueError(f"{folder} holds no run: `aot-chain bench --out {folder}` makes one")
        self.settings = settings
        self.columns: str = (log.read("data") or {}).get("columns", "")
        """What became of each of the data's columns."""
        self._controls = log.read("controls") or {"dfs": [], "random": []}
        every = read_figures(log, settings["methods"])
        self._errors = [error for figures in every.values() for error in figures.errors]
        self.errors = len(self._errors)
        self.finished = sum(len(figures.outcomes) for figures in every.values())
        self.planned: int = settings["problems"] * settings["samples"] * len(every)
        self._figures = {name: figures for name, figures in every.items() if figures.outcomes}
        named = (name for f in self._figures.values() for o in f.outcomes for name in o.scores)
        is_an_output = settings["task"] == NAME  # Its own measures say less than the user's.
        leading = (settings.get("metrics") or ()) if is_an_output else ["coherence"]
        self._measures = sorted(dict.fromkeys(named), key=lambda name: name not in leading)
        self._effect = (
            effect.tables(log, self._measures[0]) if is_an_output and self._figures else []
        )
        self._scales = {
            measure: _Scale.of(
                measure,
                [o.scores.get(measure, 0) for f in every.values() for o in f.outcomes],
                is_own=measure in (settings.get("metrics") or ()),
            )
            for measure in self._measures
        }
        self._failed = failures.read(log)
        self.scores = {
            name: {
                measure: interval(values, *self._scales[measure])
                for measure in self._measures
                if (values := list(figures.by_problem(measure).values()))
            }
            for name, figures in self._figures.items()
        }

    @property
    def title(self) -> str:
        s = self.settings
        title = f"{s['task']} on {s['model']}: {s['problems']:,} problems of {s['data']}"
        if s["samples"] > 1:
            title += f", {s['samples']} samples each at temperature 0.7"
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
        if not self._figures:
            return []
        tables = [
            self._results(),
            self._spending(),
            self._differences(),
            *self._effect,
            self._chance(),
            self._failures(),
        ]
        return [table for table in tables if table.rows]

    def _picked_by(self, method: str) -> str:
        """Name what chose the answers. If it was ever anything but the model, name that."""
        pickers = {outcome.picked_by for outcome in self._figures[method].outcomes}
        return min(pickers - {"model"}, default="model")

    def _results(self) -> Table:
        data = self.settings["data"]
        theirs = (
            paper.FIGURES.get(data, {})
            if paper.MEASURES.get(data, "success") in self._measures
            else {}
        )
        rows = [
            [
                name,
                *(self._scales[m].shown(found[m]) if m in found else "" for m in self._measures),
                self._picked_by(name),
            ]
            for name, found in self.scores.items()
        ]
        header = ["method", *self._measures, "picked by"]
        note = "With 95% intervals. 'Picked by' says what chose among several candidates."
        if any(self._picked_by(name) == "search" for name in self.scores):
            note += (
                " Where it says 'search', code searched among the model's candidates, which is not"
                " the paper's method."
            )
        if self.columns:
            note += f" The data's columns were read as {self.columns}."
        if theirs:
            header.append("the paper's GPT-4")
            rows = [[name, *cells, theirs.get(name, "")] for name, *cells in rows]
            note += " The last column is the paper's, not this run's."
        return Table("Results", header, rows, note)

    def _spending(self) -> Table:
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

    def _differences(self) -> Table:
        measure = self._measures[0]
        base = "aot" if "aot" in self._figures else next(iter(self._figures))
        ours, rows = self._figures[base].by_problem(measure), []
        low, high = (scale := self._scales[measure]).bounds
        for name, figures in self._figures.items():
            gaps = [
                value - ours[p] for p, value in figures.by_problem(measure).items() if p in ours
            ]
            if name != base and gaps:
                spread = scale.shown(interval(gaps, (low - high, high - low)), "+")
                rows.append(
                    [name, spread, str(sum(g > 0 for g in gaps)), str(sum(g < 0 for g in gaps))]
                )
        header = ["method", f"{measure}, less {base}'s", "problems won", "problems lost"]
        note = "In points, on" if scale.bounds == (0, 1) else "On"
        return Table(
            "Paired differences", header, rows, f"{note} the same problems, with 95% intervals."
        )

    def _chance(self) -> Table:
        tries, rows = self._controls["random"], []
        for name, figures in self._figures.items():
            visited = {p: n for p, n in figures.by_problem("nodes").items() if p < len(tries)}
            if visited and name.startswith(("aot", "tot")):
                rates = controls.chance([tries[p] for p in visited], list(visited.values()))
                rows.append(
                    [name, f"{fmean(visited.values()):.1f}", *(f"{100 * r:.1f}%" for r in rates)]
                )
        header = [
            "method",
            "nodes visited",
            "chance, as many on each problem",
            "chance, as many on average",
        ]
        note = f"Random legal moves under the same checker, {controls.TRIES} tries a problem."
        if needed := [n for n in self._controls["dfs"] if n]:
            note += f" Plain DFS solves {len(needed)} of {len(tries)},"
            note += f" in {fmean(needed):.1f} nodes on average."
        return Table("The chance control", header, rows, note)

    def _failures(self) -> Table:
        counts = {name: figures.error_classes() for name, figures in self._figures.items()}
        kinds = sorted({kind for found in counts.values() for kind in found})
        rows = [
            [name, *(str(found[kind]) for kind in kinds)] for name, found in counts.items() if found
        ]
        return Table("Failures", ["method", *kinds], rows)

    @cached_property
    def plots(self) -> dict[str, bytes]:
        """PNG images by name. Needs the `plot` extra."""
        from aot_chain.evaluation import plots

        main = {
            name: found[self._measures[0]]
            for name, found in self.scores.items()
            if self._measures[0] in found
        }
        return plots.draw(self._figures, main, self._measures[0], self._controls) if main else {}

    def to_markdown(self) -> str:
        return (
            "\n\n".join([f"# {markdown_text(self.title)}", *(t.markdown() for t in self.tables)])
            + "\n"
        )

    def to_csv(self) -> str:
        """One row a method, in plain numbers."""
        header = ["task", "model", "data", "method"]
        header += [f"{m}{end}" for m in self._measures for end in ("", " low", " high")]
        rows = []
        for name, figures in self._figures.items():
            found = [v for m in self._measures for v in self.scores[name].get(m, (None,) * 3)]
            numbers = [*found, *map(figures.mean, _SPENDING)]
            labels = [self.settings[key] for key in ("task", "model", "data")]
            rows.append(
                [
                    *labels,
                    name,
                    *("" if n is None else f"{n:.6f}".rstrip("0").rstrip(".") for n in numbers),
                    self._picked_by(name),
                ]
            )
        return Table("", [*header, *_SPENDING.values(), "picked by"], rows).csv()

    def _body(self) -> str:
        parts = [f"<p><b>{html.text(self.title)}</b></p>", *(table.html() for table in self.tables)]
        try:
            for name, image in self.plots.items():
                source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
                parts.append(f'<p><img alt="{name}" src="{source}"></p>')
        except MissingExtra as error:
            parts.append(f'<p class="muted">{html.text(error)}</p>')
        return "".join([*parts, failures.html_of(self._failed)])

    def to_html(self) -> str:
        return html.page(self.title, self._body())

    def _repr_html_(self) -> str:
        return html.fragment(self._body())

    def __rich__(self) -> RenderableType:
        return Group(Text(inert(self.title), "bold"), *self.tables)

    def __repr__(self) -> str:
        return self.to_markdown()
