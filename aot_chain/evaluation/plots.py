"""Draws a report's plots as PNG images. Importing this module needs the `plot` extra."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from aot_chain.errors import MissingExtra
from aot_chain.evaluation.metrics import Interval, MethodFigures

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError:
    raise MissingExtra.needed("Drawing plots", "plot") from None

Figures = Mapping[str, MethodFigures]
_MARKERS = "osD^vP"


def draw(
    figures: Figures,
    scores: Mapping[str, Interval],
    measure: str,
    is_percent: bool,
    controls: dict[str, Any],
) -> dict[str, bytes]:
    """Return a report's plots as PNG images by name.

    `scores` has each method's mean and interval for the score named `measure`, which is drawn as a
    percentage if `is_percent`. `controls` has the node counts of the searches that use no model,
    from `controls.run`. The plots of search sizes are drawn only for AoT methods, and only if there
    are such counts.
    """
    images = {"success-against-tokens": _against_tokens(figures, scores, measure, is_percent)}
    searches = {name: found for name, found in figures.items() if name.startswith("aot")}
    if searches and controls["dfs"]:
        images["nodes-visited"] = _nodes(searches, controls["dfs"])
        images["first-moves"] = _first_moves(searches)
    return {name: _png(figure) for name, figure in images.items()}


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()


def _panels(count: int, height: float) -> tuple[Figure, Sequence[Axes]]:
    """Return a new figure, and its `count` panels side by side."""
    figure = Figure(figsize=(8.5, height), layout="constrained")
    panels = [figure.add_subplot(1, count, n + 1) for n in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, panels


def _against_tokens(
    figures: Figures, scores: Mapping[str, Interval], measure: str, is_percent: bool
) -> Figure:
    """Plot each method's score, with its interval, against its mean tokens for a problem."""
    figure, (axes,) = _panels(1, 4)
    scale = 100 if is_percent else 1
    for n, (name, (mean, low, high)) in enumerate(scores.items()):
        input_tokens = figures[name].mean("input_tokens")
        output_tokens = figures[name].mean("output_tokens")
        if input_tokens is None or output_tokens is None:
            continue
        tokens = max(input_tokens + output_tokens, 1)
        error = [[scale * max(mean - low, 0)], [scale * max(high - mean, 0)]]
        marker = _MARKERS[n % len(_MARKERS)]
        axes.errorbar(tokens, scale * mean, error, fmt=marker, capsize=3, label=name)
    axes.set(xscale="log", xlabel="tokens a problem, prompt and completion")
    if is_percent:
        axes.set(ylabel=f"{measure} (%)", ylim=(0, 102))
    elif measure == "coherence":
        axes.set(ylabel=measure, ylim=(0, 10.2))
    else:  # A user's own metric may have any range.
        axes.set(ylabel=measure)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _nodes(searches: Figures, dfs: Sequence[int | None]) -> Figure:
    """Plot how many nodes each search visited to solve a problem (the paper's Figs. 5 and 6).

    `dfs` has each problem's count for a depth-first search with no model, or None where it failed.
    """
    figure, (histogram, cumulative) = _panels(2, 3.4)
    solved = {
        name: [o.nodes for o in f.outcomes if not o.error_class] for name, f in searches.items()
    }
    totals = {name: len(f.outcomes) for name, f in searches.items()} | {"plain DFS": len(dfs)}
    solved["plain DFS"] = [n for n in dfs if n]
    most = max((n for counts in solved.values() for n in counts), default=1)
    histogram.hist(list(solved.values()), bins=10, range=(0, most))
    for name, counts in solved.items():
        shares = [100 * n / totals[name] for n in range(len(counts) + 1)]
        cumulative.step([0, *sorted(counts), most], [*shares, shares[-1]], where="post", label=name)
    histogram.set(xlabel="nodes visited", ylabel="problems solved")
    cumulative.set(xlabel="nodes visited, at most", ylabel="solved (%)", ylim=(0, 102))
    cumulative.legend(frameon=False, loc="lower right")
    return figure


def _first_moves(searches: Figures) -> Figure:
    """Plot how many different first moves each search tried (the paper's Figs. 9 to 11)."""
    figure, panels = _panels(3, 3)
    most = max(o.first_moves for f in searches.values() for o in f.outcomes)
    # Each panel's title, with the values of "the run failed" that the panel includes.
    groups = {"solved": (False,), "not solved": (True,), "all": (False, True)}
    for axes, (title, included) in zip(panels, groups.items(), strict=True):
        counts = [
            [o.first_moves for o in f.outcomes if bool(o.error_class) in included]
            for f in searches.values()
        ]
        axes.hist(counts, bins=[n - 0.5 for n in range(most + 2)], label=list(searches))
        axes.set(title=title, xlabel="first moves tried")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    panels[0].set(ylabel="problems")
    panels[-1].legend(frameon=False)
    return figure
