"""Draws the speed-ups over the peers."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.ratios import RATIOS
from benchmarks.results import BACKENDS, Figures

_COLOURS = ("#0072b2", "#e69f00")
_BAR = 0.38


def draw(figures: Figures, path: Path) -> bool:
    """Writes an SVG that depends on the figures alone. False if there is nothing to draw."""
    found = {
        f"{x.suite}: {x.label}": {backend: x.mean(figures, backend) for backend in BACKENDS}
        for x in RATIOS
        if x.of_times_beside_a_peer
    }
    ratios = {label: values for label, values in found.items() if any(values.values())}
    if not ratios:
        return False
    figure = Figure(figsize=(8.5, 1.2 + 0.45 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for n, (backend, colour) in enumerate(zip(BACKENDS, _COLOURS, strict=True)):
        widths = [values[backend] or 0 for values in ratios.values()]
        places = [row + (n - 0.5) * _BAR for row in range(len(ratios))]
        bars = axes.barh(places, widths, _BAR, color=colour, label=backend)
        axes.bar_label(bars, [f"{x:.2f}" if x else "" for x in widths], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over ours: right of the line, ours is faster")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    with matplotlib.rc_context({"svg.hashsalt": "gencode", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return True
