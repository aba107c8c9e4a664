"""What money buys, as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

FORMATS = (".png", ".svg", ".pdf")
_AXES = {
    "score": ("budget_usd", "Budget (USD)", "True held-out score (%)"),
    "regret": ("trials", "Trials", "Regret (points; lower is better)"),
}


def draw(panels: Mapping[str, Sequence[Mapping[str, Any]]], file: Path) -> None:
    """A chart for each title, from rows as `simulate --json` prints them. Bars are one standard error."""
    from matplotlib.figure import Figure

    columns = min(len(panels), 2)
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(6 * columns, 4.2 * lines), layout="constrained")
    for place, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, place)
        y = "score" if "score" in rows[0] else "regret"
        x, x_label, y_label = _AXES[y]
        for strategy in dict.fromkeys(row["strategy"] for row in rows):
            points = sorted(
                (row[x], 100 * row[y], 100 * (row[f"{y}_se"] or 0))
                for row in rows
                if row["strategy"] == strategy
            )
            axes.errorbar(*zip(*points, strict=True), marker="o", capsize=3, label=strategy)
        axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, None))
        axes.set_title(title, parse_math=False)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(file, dpi=130)
