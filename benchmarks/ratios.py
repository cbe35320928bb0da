"""Sums a suite's rows up as ratios, in which more than 1 is in our favour."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import geometric_mean

from benchmarks.results import TUNED, Figures, Row

_LEADERBOARD = {(1, 64, 1, 64, 64), (2, 512, 3, 64, 64), (2, 1024, 3, 64, 64)}


@dataclass(frozen=True)
class Ratio:
    """A peer's time over ours, or else its `extra` figure over ours, at each row that `rows` keeps.

    `{}` in a column's name stands for the back end.
    """

    suite: str
    peer: str
    note: str = ""
    rows: Callable[[Row], bool] = lambda _: True
    ours: str = "{}"
    extra: str = ""

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.peer.format("Ours, tuned"), self.note)))

    @property
    def of_times_beside_a_peer(self) -> bool:
        return self.ours == "{}" and not self.extra

    def mean(self, figures: Figures, backend: str) -> float | None:
        return geometric_mean(values) if (values := self._values(figures, backend)) else None

    def worst(self, figures: Figures, backend: str) -> float | None:
        return min(self._values(figures, backend), default=None)

    def _values(self, figures: Figures, backend: str) -> list[float]:
        """Empty if any cell that is needed is missing or wrong."""
        values = []
        for row in filter(self.rows, figures[self.suite].rows if self.suite in figures else ()):
            theirs, ours = (self._figure(row, x.format(backend)) for x in (self.peer, self.ours))
            if not (theirs and ours):
                return []
            values.append(theirs / ours)
        return values

    def _figure(self, row: Row, column: str) -> float | None:
        time = row.time(column)
        return row.cells[column].extra.get(self.extra) if time and self.extra else time


def _with(ratio: Ratio, note: str, **values: int | str) -> Ratio:
    """For the rows that have those sizes and types."""
    return replace(
        ratio, note=note, rows=lambda row: values.items() <= (row.sizes | row.types).items()
    )


def _on_leaderboard(row: Row) -> bool:
    return row.types["X"] == "f32" and tuple(row.sizes[name] for name in "BTHKV") in _LEADERBOARD


def _deltanet(suite: str) -> list[Ratio]:
    entry = Ratio(suite, "entry", "leaderboard shapes", _on_leaderboard)
    return [entry, *(_with(Ratio(suite, "FLA"), name, X=name) for name in ("f32", "bf16"))]


_CHUNKED = {
    "gated_delta_rule": "FLA",
    "mamba2": "FLA",
    "gla": "FLA, few configs",
    "kda": "FLA, few configs",
}

RATIOS = [
    *(Ratio(suite, peer) for suite, peer in _CHUNKED.items()),
    Ratio("gated_delta_rule", "FLA", "error", extra="error"),
    *(Ratio(suite, peer, "scratch", extra="scratch") for suite, peer in _CHUNKED.items()),
    *_deltanet("deltanet_o"),
    *_deltanet("deltanet_h"),
    Ratio("gdn_decode", "FLA recurrent"),
    Ratio("mla_decode", "FlashInfer"),
    Ratio("mla_ragged", "FlashInfer", rows=lambda row: row.note != "even"),
    Ratio("mla_heads", "FlashInfer"),
    Ratio("mla_decode_mxfp4", "FlashInfer"),
    Ratio("attention", "flash"),
    Ratio("attention", "cuDNN"),
    *(Ratio(suite, "flash") for suite in ("attention_widths", "varlen", "varlen_window")),
    *(_with(Ratio("moe", "grouped_mm"), f"{n} tokens", M=n) for n in (2048, 8192)),
    Ratio("attention_widths", "cuDNN"),
    Ratio("capped_window", "FlexAttention"),
    Ratio("matmul", "cuBLAS"),
    Ratio("matmul", "cuBLAS", "large", lambda row: row.sizes["M"] >= 4096),
    Ratio("block_gemm", "scaled_mm"),
    Ratio("w4a16", "cuBLAS"),
    Ratio("w4a16", "int4pack_mm"),
    Ratio("mxfp4", "cuBLAS"),
    *(Ratio(x, "torch.compile") for x in ("rmsnorm", "residual_norm", "row_softmax", "column_sum")),
    Ratio("adamw", "fused AdamW"),
    Ratio("sample_token", "sort"),
    *(Ratio(f"{suite}_training", peer) for suite, peer in _CHUNKED.items()),
    *(Ratio(f"{x}_training", peer, "memory", extra="peak") for x, peer in _CHUNKED.items()),
    Ratio("attention_training", "flash"),
    Ratio("attention_training", "cuDNN"),
    Ratio("rmsnorm_training", "Liger"),
    Ratio("rmsnorm_training", "torch.compile"),
    Ratio("linear_cross_entropy_training", "torch.compile"),
    Ratio("moe_training", "grouped_mm"),
    *(Ratio(suite, "{}", "over untuned", ours="{}, untuned") for suite in TUNED),
]
