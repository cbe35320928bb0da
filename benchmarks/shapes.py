"""The shapes that are timed with no tuning record, and the inputs that they need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from codegen.harness.inputs import Inputs


@dataclass(frozen=True)
class Shape:
    """`change` alters the sample. A dry run takes the sample as it is."""

    sizes: Mapping[str, int]
    note: str = ""
    change: Callable[[Inputs], Inputs] = lambda inputs: inputs
    scalars: Mapping[str, bool | int | float] = field(default_factory=dict)
    members: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # the sizes in its lists
    absent: tuple[str, ...] = ()


def _shapes(names: str, *rows: Sequence[int], **fixed: int) -> list[Shape]:
    return [Shape(dict(zip(names.split(), row, strict=True)) | fixed) for row in rows]


def _packed(table: str, lengths: Sequence[int]) -> Callable[[Inputs], Inputs]:
    ends = torch.tensor([0, *lengths]).cumsum(0)
    return lambda inputs: inputs | {table: ends.to(inputs[table])}


def _decode(note: str, lengths: Sequence[int], heads: int = 16) -> Shape:
    sizes = {"B": len(lengths), "H": heads, "D": 576, "N": sum(lengths)}
    return Shape(sizes, note, _packed("kv_indptr", lengths))


def _log_normal(count: int, total: int) -> list[int]:
    weights = torch.randn(count, generator=torch.Generator().manual_seed(0)).exp()
    lengths = (weights / weights.sum() * total).long().tolist()
    return [*lengths[:-1], total - sum(lengths[:-1])]


def _model(layers: int, width: int, words: int) -> Shape:
    """The parameters of a GPT-2: matrices, and the biases and gains that outnumber them."""
    matrices = [3 * width**2, width**2, 4 * width**2, 4 * width**2]
    sizes = (words * width, *[*matrices, 3 * width, 4 * width, *[width] * 6] * layers, width, width)
    note = f"GPT-2, {layers} layers of width {width}"
    return Shape({"E": len(sizes), "max(N)": max(sizes)}, note, members={"N": sizes})


def _by_columns(inputs: Inputs) -> Inputs:
    return inputs | {"b": inputs["b"].mT.contiguous().mT}


def _without_top_k(inputs: Inputs) -> Inputs:
    return inputs | {"top_k": torch.zeros_like(inputs["top_k"])}


_SKEWED = [131072, *[2048] * 63]
_MIXED = [8192, 4096, 2048, 1024, *[512] * 4, *[100] * 8, *[16] * 48]
_ROWS = _shapes("M N", (32, 131072), (1024, 32768), (4096, 7168), (16384, 4096), (262144, 128))
_SQUARE, *_PRODUCTS = _shapes(
    "M K N", (4096, 4096, 4096), (8192, 14336, 4096), (16, 4096, 14336), (1000, 1000, 1000)
)
_ATTENDED = (16, 16, 1024, 64), (4, 32, 4096, 128), (2, 8, 4096, 256), (1, 16, 16384, 128)
_PACKED = {"B": len(_MIXED), "T": sum(_MIXED), "H": 32, "KH": 8, "D": 128}
_LAYERS = (2, 1024, 4), (4, 4096, 16), (1, 8192, 32), (1, 32768, 8), (16, 2048, 16)


def _layers(heads: str, *absent: str, rows: Sequence[Sequence[int]] = _LAYERS) -> list[Shape]:
    """Whole sequences, and last a packed batch. Each size in `heads` is the number of heads."""

    def sizes(batch: int, steps: int, count: int, packed: int = 0) -> dict[str, int]:
        counts = dict.fromkeys(heads.split(), count)
        return {"B": batch, "T": steps, **counts, "K": 128, "V": 128, "S": 0, "N": packed}

    absent = ("initial_state", *absent)
    packed = sizes(1, sum(_MIXED), 16, len(_MIXED))
    last = Shape(packed, "16 to 8192", _packed("cu_seqlens", _MIXED), absent=absent)
    return [*(Shape(sizes(*row), absent=(*absent, "cu_seqlens")) for row in rows), last]


_TRAINED = (4, 4096, 16), (1, 32768, 8)
_LONG = [(1, 2**power, 8) for power in (15, 16, 17)]

# By suite: its spec, and its shapes.
SHAPES: dict[str, tuple[str, list[Shape]]] = {
    "matmul": ("matmul", [replace(_SQUARE, note="b by columns", change=_by_columns), *_PRODUCTS]),
    "attention_widths": ("attention", _shapes("B H T D", *_ATTENDED)),
    "capped_window": ("capped_window", _shapes("B H KH T D", (2, 32, 8, 8192, 128))),
    "rmsnorm": ("rmsnorm", _ROWS),
    "row_softmax": ("row_softmax", _ROWS),
    "column_sum": ("column_sum", _ROWS),
    "block_gemm": ("block_gemm", _shapes("M K N", (4096, 7168, 4096))),
    "varlen": (
        "attention_varlen",
        [Shape(_PACKED, "16 to 8192", _packed("cu_seqlens", _MIXED), {"want_lse": True})],
    ),
    "varlen_window": (
        "attention_varlen",
        [Shape(_PACKED, "window 1024", _packed("cu_seqlens", _MIXED), {"window": 1024})],
    ),
    "adamw": ("adamw", [_model(12, 768, 50257), _model(32, 256, 1000)]),
    "gdn_decode": ("gdn_decode", _shapes("B S", (1, 4), (64, 64), H=16, HV=32, K=128, V=128)),
    "mla_ragged": (
        "mla_decode",
        [
            _decode("even", [sum(_SKEWED) // 64] * 64),
            _decode("skewed", _SKEWED),
            _decode("log-normal", _log_normal(64, sum(_SKEWED))),
        ],
    ),
    "sample_token": (
        "sample_token",
        [
            *_shapes("B V", (64, 128256), (1, 128256)),
            Shape({"B": 64, "V": 128256}, "top-p alone", _without_top_k),
        ],
    ),
    "gated_delta_rule": ("gated_delta_rule", _layers("H HV")),
    "gated_delta_long": ("gated_delta_rule", _layers("H HV", rows=_LONG)[:-1]),
    "mamba2": ("mamba2", _layers("H G", "skip")),
    "gla": ("gla", _shapes("B T H", *_LAYERS, K=128, V=128)),
    "kda": ("kda", _layers("H")),
    "attention_training": ("attention", _shapes("B H T D", (4, 32, 4096, 128), (16, 16, 1024, 64))),
    "rmsnorm_training": ("rmsnorm", _shapes("M N", (16384, 4096))),
    "gated_delta_rule_training": ("gated_delta_rule", _layers("H HV", rows=_TRAINED)[:-1]),
    "moe_training": ("moe", _shapes("M D E F S", (8192, 7168, 32, 2048, 2048))),
    "mla_heads": ("mla_decode", [_decode("", [4096] * 32, heads=128)]),
}
