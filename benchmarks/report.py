"""Writes the figures as Markdown tables, between marker comments in a page."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.ratios import RATIOS
from benchmarks.results import BACKENDS, SUITES, TRAINED, Cell, Figures, Row, Table, measured

_MISSING = "–"
_HEADINGS = {"setup": "Setup", "ratios": "Summary", "chart": "Speed-ups"}
_MATRIX_BOUND = 200  # flops per byte, above which a rate is given in TFLOP/s


def sections(figures: Figures) -> dict[str, str]:
    """The Markdown for each marker."""
    tables = {name: figures[name] for name in SUITES if name in figures}
    return {
        "setup": _setup(tables),
        "ratios": _ratios(figures),
        **{name: _times(name, table) for name, table in tables.items()},
    }


def write(figures: Figures, page: Path) -> None:
    """Replaces what lies between `<!-- benchmarks:NAME -->` and `<!-- /benchmarks:NAME -->`.

    A section whose markers the page lacks is appended. The chart goes beside the page.
    """
    from benchmarks import chart

    page.parent.mkdir(parents=True, exist_ok=True)
    parts, picture = sections(figures), page.with_suffix(".svg")
    if chart.draw(figures, picture):
        parts["chart"] = f"![Each peer's time over ours]({picture.name})"
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    for name, part in parts.items():
        start, end = f"<!-- benchmarks:{name} -->", f"<!-- /benchmarks:{name} -->"
        block = f"{start}\n{part}\n{end}"
        if old := re.search(f"{start}.*?{end}", text, re.DOTALL):
            text = text[: old.start()] + block + text[old.end() :]
        else:
            text += f"\n## {_HEADINGS.get(name, name)}\n\n{block}\n"
    page.write_text(text, encoding="utf-8")


def _markdown(head: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """A table whose first `left` columns are text."""
    rule = ["---"] * left + ["--:"] * (len(head) - left)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, rule, *rows])


def _setup(tables: Figures) -> str:
    setups: dict[str, list[str]] = {}
    for name, table in tables.items():
        setups.setdefault(table.setup, []).append(name)
    return "\n".join(f"- {', '.join(names)}: {setup}." for setup, names in setups.items())


def _ratios(figures: Figures) -> str:
    rows, backends = [], measured(figures)
    for ratio in RATIOS:
        values = [each(figures, name) for each in (ratio.mean, ratio.worst) for name in backends]
        if any(values):
            rows.append(
                [ratio.suite, ratio.label, *(f"{x:.2f}" if x else _MISSING for x in values)]
            )
    head = ["Suite", "Peer", *backends, *(f"{name}, worst" for name in backends)]
    caption = "The peer's time over ours: the geometric mean over the shapes, and the worst shape."
    return f"{caption}\n\n{_markdown(head, rows, left=2)}"


def _times(suite: str, table: Table) -> str:
    columns = list(dict.fromkeys(name for row in table.rows for name in row.cells))
    values = [row.sizes | row.types for row in table.rows]
    keys = list(values[0]) if values else []
    settings = [", ".join(str(row[key]) for key in keys) for row in values]
    settings = [
        f"{x}; {row.note}" if row.note else x for x, row in zip(settings, table.rows, strict=True)
    ]
    # A row's flops and bytes are those of the forward pass.
    derived = ({} if suite in TRAINED else {"our best": _rate}) | {"scratch, MB": _scratch}
    rows = [
        [setting, *(_cell(row.cells.get(x)) for x in columns), *(f(row) for f in derived.values())]
        for setting, row in zip(settings, table.rows, strict=True)
    ]
    problems = dict.fromkeys(
        f"- {name}: {cell.problem}"
        for row in table.rows
        for name, cell in row.cells.items()
        if cell.problem
    )
    parts = [
        _markdown([", ".join(keys), *columns, *derived], rows, left=1),
        "\n".join(problems),
        _layer_error(table),
    ]
    return "\n\n".join(filter(None, parts))


def _layer_error(table: Table) -> str:
    cells = (cell for row in table.rows for cell in row.cells.values())
    errors = [cell.extra["layer_error"] for cell in cells if "layer_error" in cell.extra]
    return f"Against the fp16 layer, our error is {max(errors):.2f} of 1e-2." if errors else ""


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return _MISSING
    if cell.us is None:
        return "failed"
    time = f"{cell.us:.1f}" if cell.us < 100 else f"{cell.us:,.0f}"
    error = "" if cell.error is None else f" ({cell.error:.2f})"
    return f"{time}{error}{' **wrong**' if cell.problem else ''}"


def _rate(row: Row) -> str:
    if not (us := min(filter(None, map(row.time, BACKENDS)), default=None)):
        return _MISSING
    if row.flops > _MATRIX_BOUND * row.bytes:
        return f"{row.flops / us / 1e6:.0f} TFLOP/s"
    return f"{row.bytes / us / 1e6:.2f} TB/s"


def _scratch(row: Row) -> str:
    sizes = [row.cells[name].extra.get("scratch", 0) for name in BACKENDS if name in row.cells]
    return f"{max(sizes, default=0) / 1e6:.1f}"
