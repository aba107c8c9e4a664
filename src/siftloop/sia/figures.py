"""The four figures of a loop. The same loop gives the same bytes."""

import io
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import MaxNLocator

from siftloop.core.sandbox import File, Files
from siftloop.sia.benchmark.results import Reading
from siftloop.sia.generations import Loop, json_file

BLUE, ORANGE, INK, GREY = "#0072B2", "#D55E00", "#222222", "#777777"
MOST_LABELLED = 10
_STYLE: dict[str, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def draw(loop: Loop) -> Files:
    """The figures and their registry. Those of scores are left out where there is none."""
    files: Files = {}
    registry = []
    with matplotlib.style.context(["default", _STYLE]):
        for name, (paint, height, caption) in FIGURES.items():
            if loop.scored or paint is _topology:
                figure, png = Figure((5.5, height), layout="constrained"), io.BytesIO()
                paint(figure.add_subplot(), loop)
                figure.savefig(png, format="png", dpi=300, metadata={"Software": None})
                files[f"{name}.png"] = File(png.getvalue())
                label = f"fig:{name.replace('_', '-')}"
                registry.append(
                    {"filename": f"{name}.png", "label": label, "caption": caption, "generated_by": __name__}
                )
    return files | {"figure_registry.json": json_file({"figures": registry})}


def _topology(axes: Axes, _: Loop) -> None:
    axes.set(xlim=(0, 110), ylim=(0, 46), aspect="equal")
    axes.set_axis_off()
    roles = [
        (13, 34, "Meta", "writes or seeds\ngeneration 1", BLUE),
        (53, 34, "Target", "runs on the\npublic data", BLUE),
        (96, 34, "Evaluator", "alone sees the\nprivate labels", GREY),
        (74.5, 9, "Feedback", "rewrites the best\nagent so far", BLUE),
    ]
    for x, y, name, job, colour in roles:
        face = "#e8f2f8" if colour == BLUE else "#f2f2f2"
        axes.add_patch(FancyBboxPatch((x - 11, y - 6.5), 22, 13, "round,pad=1", fc=face, ec=colour, lw=1.1))
        axes.text(x, y + 3.8, name, ha="center", va="center", weight="bold", size=10, color=INK)
        axes.text(x, y - 2.4, job, ha="center", va="center", size=8, color=INK)
    bend = "angle,angleA={},angleB={},rad=8"
    arrows = [
        ((25, 34), (41, 34), "arc3", (33, 36.5), "agent", "center"),
        ((65, 34), (84, 34), "arc3", (74.5, 36.5), "submission", "center"),
        ((99, 26.5), (86.5, 9), bend.format(90, 0), (100.5, 18), "score", "left"),
        ((60, 26.5), (70, 16.5), "arc3", (67.5, 22.5), "execution log", "left"),
        ((62.5, 9), (48, 26.5), bend.format(0, 90), (46.5, 17), "next agent,\nimprovement.md", "right"),
    ]
    for start, end, path, place, label, side in arrows:
        style = {"arrowstyle": "-|>", "color": INK, "lw": 1, "connectionstyle": path}
        axes.annotate("", end, start, arrowprops=style)
        axes.text(*place, label, ha=side, va="center", size=8, style="italic", color=INK)


def _heatmap(axes: Axes, loop: Loop) -> None:
    readings = list(loop.scored.values())
    values, counts = [each.value for each in readings], [each.n_samples or 0 for each in readings]
    low, high = (0.0, 1.0) if _is_share(readings) else (min(values), max(values))
    shares = [(value - low) / (high - low) if high > low else 0.5 for value in values]
    rows = [[loop.objective.orient(s) for s in shares], [n / (max(counts) or 1) for n in counts]]
    mesh = axes.pcolormesh(
        rows, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=24 / (len(values) + 9)
    )
    labels = [
        [_figure(loop, value) for value in values],
        [f"{count:,}" if count else "-" for count in counts],
    ]
    for y, row in enumerate(rows if len(values) <= MOST_LABELLED else []):
        for x, shade in enumerate(row):
            colour, size = "white" if shade > 0.6 else INK, 9 if len(values) < 7 else 6.5
            axes.text(x + 0.5, y + 0.5, labels[y][x], ha="center", va="center", color=colour, size=size)
    ticks = list(enumerate(loop.scored))[:: 1 + len(values) // 16]
    axes.set_xticks([x + 0.5 for x, _ in ticks], [str(number) for _, number in ticks])
    axes.set_yticks([0.5, 1.5], [_metric(loop), "Samples"])
    axes.set(xlabel="Generation", ylim=(2, 0), frame_on=False)
    axes.tick_params(length=0)
    bar = axes.figure.colorbar(mesh, ax=axes, aspect=12, pad=0.02, ticks=[0, 0.5, 1])
    is_share = _is_share(readings) and not loop.objective.lower_is_better
    bar.set_label("Share of maximum" if is_share else "Worst to best", size=8)


def _progression(axes: Axes, loop: Loop) -> None:
    numbers, values = list(loop.scored), [each.value for each in loop.scored.values()]
    axes.plot(
        *_with_gaps(numbers, values),
        "o-",
        color=BLUE,
        lw=1.6,
        ms=5,
        label=_metric(loop),
        clip_on=False,
        zorder=3,
    )
    axes.axhline(values[0], color=GREY, ls="--", lw=1, label=f"Generation {numbers[0]} baseline")
    if loop.best in loop.scored and len(numbers) > 1:
        best = loop.scored[loop.best].value
        axes.plot(
            loop.best, best, "o", ms=10, mfc="none", mec=ORANGE, label="Selected", clip_on=False, zorder=4
        )
    for index, (number, value) in enumerate(zip(numbers, values, strict=True)):
        if len(numbers) <= MOST_LABELLED or number in (numbers[0], loop.best):
            is_dip = index > 0 and value < min(values[index - 1 : index + 2 : 2])
            _label(axes, _figure(loop, value), number, value, -12 if is_dip else 12)
    axes.margins(y=0.25)
    if _is_share(list(loop.scored.values())):
        axes.set_ylim(0, 1.12 if max(values) > 0.9 else 1)
    axes.set_ylabel(_metric(loop) + loop.objective.remark)
    _finish(axes, numbers)


def _delta(axes: Axes, loop: Loop) -> None:
    numbers, values = list(loop.scored), [each.value for each in loop.scored.values()]
    steps = dict(zip(numbers[1:], (after - before for before, after in pairwise(values)), strict=True))
    for is_loss, colour, label in ((False, "#8fc1e0", "Step"), (True, "#eeb48a", "Step for the worse")):
        own = {n: s for n, s in steps.items() if loop.objective.prefers(0, s) is is_loss}
        if own:
            bars = axes.bar(list(own), list(own.values()), 0.5, color=colour, label=label)
            for bar, (number, step) in zip(bars, own.items(), strict=True):
                bar.sticky_edges.y.clear()
                if len(numbers) <= MOST_LABELLED:
                    _label(axes, _figure(loop, step, "+"), number, 0, -8 if step >= 0 else 8)
    totals = [value - values[0] for value in values]
    axes.plot(
        *_with_gaps(numbers, totals), "o-", color=INK, lw=1.3, ms=4, label=f"Since generation {numbers[0]}"
    )
    if len(numbers) > 2 and totals[-1]:
        _label(axes, _figure(loop, totals[-1], "+"), numbers[-1], totals[-1], 10 if totals[-1] > 0 else -10)
    axes.axhline(0, color=GREY, lw=0.8)
    axes.margins(y=0.18)
    if not any(totals):
        axes.set_ylim(-0.1, 0.1)
    name = _metric(loop)
    axes.set_ylabel(f"Change in {name if name.isupper() else name.lower()}")
    _finish(axes, numbers)


def _finish(axes: Axes, numbers: list[int]) -> None:
    margin = max(0.5, 0.07 * (numbers[-1] - numbers[0]))
    axes.set(xlabel="Generation", xlim=(numbers[0] - margin, numbers[-1] + margin))
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)


def _label(axes: Axes, text: str, x: float, y: float, rise: float) -> None:
    axes.annotate(text, (x, y), (0, rise), textcoords="offset points", ha="center", va="center", size=8)


def _figure(loop: Loop, value: float, sign: str = "") -> str:
    """All of a loop's numbers get the same decimal places."""
    largest = max(abs(each.value) for each in loop.scored.values())
    places = 4 if largest < 10 else 2 if largest < 1000 else 0
    form = ".2e" if 0 < largest < 0.005 else f",.{places}f"
    return f"{value:{sign}z{form}}".replace("-", "\N{MINUS SIGN}")


def _with_gaps(numbers: list[int], values: list[float]) -> tuple[range, list[float]]:
    """A line must not pass through a generation that has no score."""
    known, span = dict(zip(numbers, values, strict=True)), range(numbers[0], numbers[-1] + 1)
    return span, [known.get(number, math.nan) for number in span]


def _metric(loop: Loop) -> str:
    name = next(iter(loop.scored.values())).name[:30]
    return name.upper() if name in ("rmse", "mse", "mae", "auc") else name[:1].upper() + name[1:]


def _is_share(readings: list[Reading]) -> bool:
    return all(each.name == "accuracy" and 0 <= each.value <= 1 for each in readings)


class Drawing(NamedTuple):
    paint: Callable[[Axes, Loop], None]
    inches_high: float
    caption: str


FIGURES = {
    "sia_loop_topology": Drawing(
        _topology, 2.35, "The loop. Meta runs once; Target, the evaluator and Feedback repeat."
    ),
    "sia_generation_heatmap": Drawing(_heatmap, 1.7, "The metric and the number of samples, by generation."),
    "sia_metric_progression": Drawing(_progression, 3.2, "The metric by generation, against the first."),
    "sia_improvement_delta": Drawing(
        _delta, 3.2, "The change in the metric at each step (bars), and since the first generation (line)."
    ),
}
