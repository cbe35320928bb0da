"""The figures that the project aims for, worked out from measured rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import Literal

from benchmarks.results import BACKENDS, TUNED, Figures, Row

Figure = Callable[[Sequence[Row], str], float | None]
Filter = Callable[[Row], bool]

_LEADERBOARD = {(1, 64, 1, 64, 64), (2, 512, 3, 64, 64), (2, 1024, 3, 64, 64)}


@dataclass(frozen=True)
class Target:
    """`judged` names the back ends that must reach `goal`. Without a goal it is only reported."""

    suite: str
    what: str
    figure: Figure
    goal: float | None
    judged: Literal["Helion", "Triton", "either", "both"] = "either"
    unit: str = "x"
    at_most: bool = False
    rows: Filter = lambda _: True
    charted: bool = False

    def values(self, figures: Figures) -> dict[str, float | None]:
        """By back end. None if any cell that the figure needs is missing or wrong."""
        rows = list(filter(self.rows, figures[self.suite].rows)) if self.suite in figures else []
        return {backend: self.figure(rows, backend) if rows else None for backend in BACKENDS}

    def met(self, figures: Figures) -> bool:
        goal = self.goal or 0
        reached = {
            backend: value is not None and (value <= goal if self.at_most else value >= goal)
            for backend, value in self.values(figures).items()
        }
        if self.judged in reached:
            return reached[self.judged]
        return all(reached.values()) if self.judged == "both" else any(reached.values())


def _over_rows(
    combine: Callable[[list[float]], float], each: Callable[[Row, str], float | None]
) -> Figure:
    def figure(rows: Sequence[Row], backend: str) -> float | None:
        values = [value for row in rows if (value := each(row, backend)) is not None]
        return combine(values) if len(values) == len(rows) else None

    return figure


def _ratio(row: Row, slow: str, fast: str) -> float | None:
    times = row.time(slow), row.time(fast)
    return times[0] / times[1] if times[0] and times[1] else None


def _against(peer: str, combine: Callable[[list[float]], float] = geometric_mean) -> Figure:
    return _over_rows(combine, lambda row, backend: _ratio(row, peer, backend))


def _untuned(row: Row, backend: str) -> float | None:
    return _ratio(row, backend, f"{backend}, untuned")


def _bandwidth(row: Row, backend: str) -> float | None:
    return row.bytes / us / 1e6 if (us := row.time(backend)) else None


def _extra(name: str, row: Row, column: str) -> float | None:
    return row.cells[column].extra.get(name) if column in row.cells else None


def _added_scratch(row: Row, backend: str) -> float | None:
    scratch, declared = (_extra(name, row, backend) for name in ("scratch", "declared"))
    return None if scratch is None or declared is None else (scratch - declared) / 1e6


def _dispatch(rows: Sequence[Row], backend: str) -> float | None:
    return _extra("dispatch", rows[0], f"{backend}, host")


def _typed(name: str) -> Filter:
    return lambda row: row.types.get("X") == name


def _sized(**sizes: int) -> Filter:
    return lambda row: sizes.items() <= row.sizes.items()


def _on_leaderboard(row: Row) -> bool:
    return _typed("f32")(row) and tuple(row.sizes[name] for name in "BTHKV") in _LEADERBOARD


def _deltanet(suite: str, entry: float, triton: float) -> list[Target]:
    target, fla, f32 = partial(Target, suite), _against("FLA"), _typed("f32")
    leaderboard = partial(target, rows=_on_leaderboard, charted=True)
    return [
        leaderboard("against the entry, leaderboard shapes", _against("entry"), entry, "Helion"),
        target("against FLA, f32", fla, 1.0, "Helion", rows=f32, charted=True),
        target("against FLA, f32", fla, triton, "Triton", rows=f32),
        target("against FLA, f32, worst shape", _against("FLA", min), 1.0, "Triton", rows=f32),
        target("against FLA, bf16", fla, 1.1, rows=_typed("bf16"), charted=True),
    ]


def _moe(tokens: int, goal: float) -> Target:
    what = f"against grouped_mm, {tokens} tokens"
    return Target("moe", what, _against("grouped_mm"), goal, rows=_sized(M=tokens), charted=True)


def _over_even(rows: Sequence[Row], backend: str) -> float | None:
    """The slowest batch's time, over that of the first, whose lengths are even."""
    times = [time for row in rows if (time := row.time(backend))]
    return max(times) / times[0] if len(times) == len(rows) else None


def _peer(
    suite: str, peer: str, mean: float | None = None, worst: float | None = None
) -> list[Target]:
    """For a suite that has no tuning record."""
    target = partial(_both, suite, rows=lambda row: row.note != "even")
    what = f"against {peer}"
    first = [target(what, _against(peer), mean, charted=True)] if mean else []
    last = target(f"{what}, worst shape", _against(peer, min), worst, charted=not mean)
    return [*first, last] if worst else first


def _over_peer(name: str, peer: str) -> Figure:
    """The worst ratio of one of our further figures to the peer's."""

    def ratio(row: Row, backend: str) -> float | None:
        ours, theirs = (_extra(name, row, column) for column in (backend, peer))
        return ours / theirs if ours and theirs else None

    return _over_rows(max, ratio)


def _per_step(rows: Sequence[Row], backend: str) -> float | None:
    """The most time for each step, over that of the first row."""
    times = [time / row.sizes["T"] for row in rows if (time := row.time(backend))]
    return max(times) / times[0] if len(times) == len(rows) else None


def _chunked(
    suite: str, peer: str, mean: float, worst: float, judged: Literal["Helion", "either"] = "either"
) -> list[Target]:
    charted = judged == "either"
    return [
        Target(suite, "against FLA", _against(peer), mean, judged, charted=charted),
        Target(suite, "against FLA, worst shape", _against(peer, min), worst, judged),
    ]


_both = partial(Target, judged="both")
_limit = partial(Target, judged="both", at_most=True)
_SCRATCH = _over_rows(max, _added_scratch)

TARGETS = [
    *_deltanet("deltanet_o", entry=3.0, triton=1.2),
    *_deltanet("deltanet_h", entry=1.5, triton=1.4),
    Target("mla_decode", "against FlashInfer", _against("FlashInfer"), 1.7, charted=True),
    Target(
        "mla_decode",
        "bandwidth at 256 x 8192",
        _over_rows(min, _bandwidth),
        2.8,
        unit=" TB/s",
        rows=_sized(B=256, N=256 * 8192),
    ),
    _limit("mla_decode", "most scratch", _SCRATCH, 64, unit=" MB"),
    Target("attention", "against flash", _against("flash"), 1.3, charted=True),
    Target("attention", "against cuDNN", _against("cuDNN"), None, charted=True),
    _moe(2048, 1.3),
    _moe(8192, 1.15),
    _limit(
        "moe",
        "error against the fp16 layer, over 1e-2",
        _over_rows(max, partial(_extra, "layer_error")),
        1,
        unit="",
    ),
    _limit("moe", "scratch beyond the spec's `tmp`s", _SCRATCH, 1, unit=" MB"),
    *(_both(x, "untuned against tuned", _over_rows(geometric_mean, _untuned), 0.91) for x in TUNED),
    *(_limit(suite, "checks and dispatch", _dispatch, 5, unit=" µs") for suite in TUNED),
    *_peer("matmul", "cuBLAS", 0.9, 0.8),
    *_peer("attention_widths", "flash", 1.3, 1.1),
    *_peer("rmsnorm", "torch.compile", worst=0.95),
    *_peer("row_softmax", "torch.compile", worst=0.95),
    *_peer("column_sum", "torch.compile", worst=0.95),
    *_peer("residual_norm", "torch.compile", 1.0),
    *_peer("block_gemm", "scaled_mm", 0.8),
    *_peer("varlen", "flash", 1.2),
    *_peer("varlen_window", "flash", 1.2),
    *_peer("adamw", "fused AdamW", worst=1.0),
    *_peer("gdn_decode", "FLA recurrent", worst=1.0),
    *_peer("mla_ragged", "FlashInfer", worst=1.3),
    _limit("mla_ragged", "time over that of even lengths", _over_even, 1.2),
    *_peer("mla_heads", "FlashInfer", 0.7),
    Target(
        "sample_token", "against sort", _against("sort", min), 3.0, rows=_sized(B=64), charted=True
    ),
    Target("w4a16", "against cuBLAS in bf16", _against("cuBLAS"), 2.2, charted=True),
    Target("w4a16", "against int4pack_mm, worst shape", _against("int4pack_mm", min), 1.0),
    Target("mxfp4", "against cuBLAS in bf16", _against("cuBLAS"), 1.8, charted=True),
    Target("mla_decode_mxfp4", "against FlashInfer", _against("FlashInfer"), 0.8, charted=True),
    *_chunked("gated_delta_rule", "FLA", 1.5, 1.0),
    *_chunked("gated_delta_rule", "FLA", 1.1, 0.8, "Helion"),
    _limit("gated_delta_rule", "error over FLA's", _over_peer("float64_error", "FLA"), 1.2),
    _limit("gated_delta_rule", "scratch over FLA's", _over_peer("peak_scratch", "FLA"), 0.33),
    _limit("gated_delta_long", "time for each step, over the shortest's", _per_step, 1.1),
    *_chunked("mamba2", "FLA", 1.2, 0.9),
    *_chunked("gla", "FLA, few configs", 1.1, 0.8),
    *_chunked("kda", "FLA, few configs", 1.1, 0.8),
    *(
        Target(f"{name}_training", f"against {peer}", _against(peer), goal)
        for name, peer, goal in (
            ("attention", "flash", 1.15),
            ("rmsnorm", "Liger", 1.1),
            ("rmsnorm", "torch.compile", 0.95),
            ("linear_cross_entropy", "torch.compile", 0.55),
            ("gated_delta_rule", "FLA", 1.0),
            ("mamba2", "FLA", 1.0),
            ("gla", "FLA, few configs", 0.8),
            ("kda", "FLA, few configs", 0.8),
            ("moe", "grouped_mm", 1.0),
        )
    ),
]
