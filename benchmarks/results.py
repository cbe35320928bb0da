"""Measured figures, and the JSON file that keeps them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
TUNED = ("deltanet_o", "deltanet_h", "mla_decode", "attention", "moe")  # at their `bench` lines
UNTUNED = (
    *("matmul", "attention_widths", "rmsnorm", "row_softmax", "column_sum", "block_gemm"),
    *("varlen", "varlen_window", "adamw", "gdn_decode", "mla_ragged", "mla_heads"),
    *("capped_window", "residual_norm", "sample_token"),
)
QUANTISED = ("w4a16", "mxfp4", "mla_decode_mxfp4")  # at their `bench` lines too
RECURRENT = ("gated_delta_rule", "mamba2", "gla", "kda", "gated_delta_long")  # untuned
# Forward and backward together. Each is named for its spec.
TRAINED = tuple(
    f"{name}_training"
    for name in (
        "attention",
        "rmsnorm",
        "linear_cross_entropy",
        "gated_delta_rule",
        "mamba2",
        "gla",
        "kda",
        "moe",
    )
)
SUITES = (*TUNED, *UNTUNED, *QUANTISED, *RECURRENT, *TRAINED)
BACKENDS = ("Helion", "Triton", "Gluon")

_VERSION = 1


def spec_path(name: str) -> Path:
    """Of a shipped spec, or of one that only the benchmarks use."""
    shipped = ROOT / "spec" / f"{name}.kdsl"
    return shipped if shipped.is_file() else ROOT / "benchmarks" / "specs" / shipped.name


@dataclass
class Cell:
    """One implementation at one shape. `error` is a share of the tolerance, so above 1 fails."""

    ours: bool
    us: float | None = None
    error: float | None = None
    problem: str = ""
    extra: dict[str, float] = field(default_factory=dict)


@dataclass
class Row:
    sizes: dict[str, int]
    types: dict[str, str]
    flops: int
    bytes: int
    cells: dict[str, Cell] = field(default_factory=dict)
    note: str = ""  # what its inputs are like, where the sizes do not say

    def time(self, column: str) -> float | None:
        """None if the column did not run, or is ours and wrong."""
        cell = self.cells.get(column)
        return None if cell is None or (cell.ours and cell.problem) else cell.us


@dataclass
class Table:
    """One suite, all measured in one run on the machine that `setup` describes."""

    setup: str
    rows: list[Row]


Figures = dict[str, Table]


def measured(figures: Figures) -> list[str]:
    """The back ends that have a column somewhere."""
    names = {name for table in figures.values() for row in table.rows for name in row.cells}
    return [backend for backend in BACKENDS if backend in names]


def save(figures: Figures, path: Path) -> None:
    suites = {name: asdict(figures[name]) for name in SUITES if name in figures}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps({"version": _VERSION, "suites": suites}, indent=1) + "\n")
    partial.replace(path)


def load(path: Path) -> Figures:
    """Raises ValueError if the file holds anything else."""
    record = json.loads(path.read_text())
    if not isinstance(record, dict) or record.get("version") != _VERSION:
        raise ValueError(f"its version is not {_VERSION}")
    try:
        return {
            name: Table(
                table["setup"],
                [
                    Row(**row | {"cells": {k: Cell(**v) for k, v in row["cells"].items()}})
                    for row in table["rows"]
                ],
            )
            for name, table in record["suites"].items()
        }
    except (KeyError, TypeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error
