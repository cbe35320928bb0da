"""Draws the speed-ups over the peers."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.ratios import RATIOS
from benchmarks.results import BACKENDS, Figures, measured

_COLOURS = ("#0072b2", "#e69f00", "#009e73")
_BARS = 0.76  # the height of one figure's bars together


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
    backends = measured(figures)
    bar = _BARS / len(backends)
    for n, backend in enumerate(backends):
        colour = _COLOURS[BACKENDS.index(backend)]
        widths = [values[backend] or 0 for values in ratios.values()]
        places = [row + (n - (len(backends) - 1) / 2) * bar for row in range(len(ratios))]
        bars = axes.barh(places, widths, bar, color=colour, label=backend)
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
