"""What the sweep measures: kernels, the sizes that one compile serves, and the configs to try."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from benchmarks.results import spec_path
from codegen import driver
from codegen.ir.op import Case

Config = dict[str, int | str]
Grid = Mapping[str, Sequence[int | str]]


@dataclass(frozen=True)
class Family:
    """A knob of `grids` that starts with "then " is for the merge that follows a split kernel."""

    name: str
    spec: str
    kernel: str
    sizes: Sequence[Mapping[str, int]]
    grids: Sequence[Grid]  # each is tried in random order, and the first before the rest
    share: float = 1  # of the sweep's time
    types: Mapping[str, str] = field(default_factory=dict)
    backend: str = "triton"
    edit: tuple[str, str] = ("", "")  # replaces the one with the other in the spec's text
    transposed: str = ""  # an input that is laid out by columns

    @property
    def path(self) -> Path:
        return spec_path(self.spec)

    @property
    def build(self) -> driver.Build:
        return _build(self.path.read_text(encoding="utf-8").replace(*self.edit))

    def cases(self) -> list[Case]:
        types = {name: self.types.get(name, x) for name, x in self.build.op.tests[0].types.items()}
        return [Case(sizes, types) for sizes in self.sizes]

    def configs(self) -> Iterator[Config]:
        """The empty one, which stands for the default, comes first."""
        first, *rest = (
            [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
            for grid in self.grids
        )
        draw, others = random.Random(self.name), list(itertools.chain(*rest))
        draw.shuffle(first)
        draw.shuffle(others)
        return iter([{}, *first, *(config for config in others if config not in first)])


_build = cache(driver.build)


def _grid(**knobs: int | str | Sequence[int | str]) -> Grid:
    """A name of one or two letters is a tile's, and `_` stands for a space."""

    def key(name: str) -> str:
        *before, last = name.split("_")
        is_tile = (len(last) < 3 or last == "part") and "split" not in before
        return " ".join([*before, *["tile"] * is_tile, last])

    return {key(k): [x] if isinstance(x, int | str) else x for k, x in knobs.items()}


def _sizes(varied: str, *rows: int | Sequence[int], **fixed: int) -> list[dict[str, int]]:
    lines = ([row] if isinstance(row, int) else row for row in rows)
    return [dict(zip(varied.split(), line, strict=True)) | fixed for line in lines]


def _powers(low: int, high: int) -> list[int]:
    return [2**n for n in range(20) if low <= 2**n <= high]


def _matmuls() -> Iterator[Family]:
    either, plain = (0, 1), {"persistent": 0, "group": 8}
    large = _grid(m=128, n=256, k=64, warps=8, stages=(3, 4), tma=either, persistent=either)
    orders = _grid(m=128, n=256, k=64, warps=8, stages=4, tma=1, persistent=either, group=(1, 16))
    middle = _grid(
        m=(64, 128), n=(64, 128), k=(64, 128), warps=(4, 8), stages=(3, 4, 5), tma=either, **plain
    )
    turns = _grid(m=128, n=128, k=64, warps=(4, 8), stages=(3, 5), tma=either, persistent=(1, 2))
    small = _grid(
        m=(16, 32, 64), n=(32, 64, 128), k=(64, 128, 256), warps=4, stages=(3, 4, 6), tma=either
    )
    tall = _grid(m=(128, 256), n=128, k=(32, 64), warps=8, stages=(3, 4), tma=either, **plain)
    square = _sizes("M", 4096, 1536, 512, 128, 16, K=4096, N=4096)
    base = Family("matmul", "matmul", "multiply", square, [], types={"X": "f16"})

    def family(name: str, share: float, *grids: Grid, **changes: object) -> Family:
        return replace(base, name=f"matmul {name}", grids=grids, share=share, **changes)  # type: ignore[arg-type]

    long, wide = _sizes("M", 8192, 64, K=14336, N=4096), _sizes("M", 16, 64, 256, K=4096, N=14336)
    odd, short = (
        _sizes("M", 1000, 200, 5000, K=1000, N=1000),
        _sizes("M", 16384, 1024, K=512, N=2048),
    )
    yield family("square", 5, large, orders, middle, turns, small, tall)
    yield family("long", 1.2, large, orders, turns, sizes=long)
    yield family("wide", 2.5, small, middle, sizes=wide)
    yield family("odd", 4, middle, large, small, sizes=odd)
    yield family("short", 2, large, middle, turns, sizes=short)
    yield family("transposed", 1, large, middle, sizes=square[:3], transposed="b")
    f32 = _grid(m=(64, 128), n=(64, 128), k=(16, 32, 64), warps=(4, 8), stages=(2, 3, 4), **plain)
    yield family("f32", 1.5, f32, sizes=_sizes("M", 2048, 256, K=2048, N=2048), types={"X": "f32"})
    spot = _grid(m=(64, 128), n=(64, 128), k=(64, 128), warps=4, stages=4, tma=either, **plain)
    yield family("square, Helion", 2, large, spot, sizes=square[:3], backend="helion")
    yield family("long, Helion", 1, large, sizes=long[:1], backend="helion")
    yield family("odd, Helion", 1.5, spot, sizes=odd[:2], backend="helion")
    yield family("wide, Helion", 1, small, sizes=wide[:2], backend="helion")
    likely = _grid(m=(64, 128), n=128, warps=(4, 8), stages=(3, 4), tma=1, persistent=0)
    scaled = _grid(m=(64, 128, 256), n=(64, 128), warps=(4, 8), stages=(3, 5), tma=either)
    turns = _grid(m=(64, 128), n=128, warps=(4, 8), stages=3, tma=1, persistent=(1, 2))
    sizes = _sizes("M", 4096, K=7168, N=4096)
    gemm = Family("block_gemm", "block_gemm", "multiply", sizes, [likely, scaled, turns], 3)
    yield gemm
    spot = _grid(m=(64, 128), n=128, warps=(4, 8), stages=4, tma=either)
    yield replace(gemm, name="block_gemm, Helion", grids=[spot], share=1.5, backend="helion")


def _attentions() -> Iterator[Family]:
    def grid(i: int, warps: int, *j: int) -> Grid:
        return _grid(i=i, warps=warps, j=j, stages=(2, 3), tma=(0, 1), persistent=0)

    shapes = {
        64: (16, [(16, 1024), (2, 4096), (1, 256)], [grid(64, 4, 64, 128), grid(128, 8, 64, 128)]),
        128: (32, [(4, 4096), (4, 512)], [grid(128, 8, 64, 128), grid(64, 4, 32, 64, 128)]),
        256: (8, [(2, 4096), (4, 512)], [grid(128, 8, 32, 64), grid(64, 4, 32, 64)]),
    }
    for width, (heads, rows, grids) in shapes.items():
        more = [grid(128, 4, 32, 64)] if width < 256 else [grid(64, 8, 64)]
        sizes = _sizes("B T", *rows, H=heads, D=width)
        family = Family(f"attention {width}", "attention", "attend", sizes, [*grids, *more], 4)
        yield (family := replace(family, types={"X": "bf16"}))
        name = f"{family.name}, Helion"
        yield replace(family, name=name, sizes=sizes[:1], grids=grids, share=2.5, backend="helion")


def _decodes() -> Iterator[Family]:
    rows = (32, 2**17), (64, 2**16), (4, 2**15), (256, 2**18)
    few = _grid(hd=16, t=(32, 64, 128), warps=(4, 8), stages=(2, 3, 4), split_t=(2, 4, 8, 32))
    sizes = _sizes("B N", *rows, H=16, D=576)
    yield Family("mla 16", "mla_decode", "attend_parts", sizes, [few], 3.5)
    likely = _grid(hd=(32, 64), t=(64, 128), warps=(4, 8), stages=(2, 3), split_t=2)
    many = _grid(hd=(16, 32, 64), t=(32, 64), warps=(4, 8, 16), stages=(2, 3), split_t=(1, 2, 4))
    sizes = _sizes("B N", *rows[:3], H=128, D=576)
    family = Family("mla 128", "mla_decode", "attend_parts", sizes, [likely, many], 6)
    yield family
    by_rows = _grid(hd=64, t=(32, 64, 128), warps=8, stages=(2, 3), split_t=2)
    edit = "H = 16", "H = 128"
    yield replace(family, name="mla 128 by rows", grids=[by_rows], share=1.5, edit=edit)
    yield replace(family, name="mla 128, Helion", grids=[likely], share=2, backend="helion")
    sizes = _sizes("B W P", (64, 128, 8192), (4, 512, 2048), H=32, KH=8, D=128, S=16)
    paged = _grid(t=(32, 64, 128), warps=(2, 4, 8), stages=(2, 3, 4), split_t=(1, 2, 4, 16))
    yield Family("paged", "paged_decode", "attend_parts", sizes, [paged], 2, {"X": "bf16"})


def _tiles(rows: str, columns: str, width: int, **others: Sequence[int]) -> list[Grid]:
    """Tiles of 4 to 128 elements for each thread."""
    return [
        _grid(**{rows: m, columns: n}, warps=warps, stages=3, **others)
        for m in _powers(2, 128)
        for n in _powers(min(width, max(width // 16, 32), 1024), min(2 * width - 1, 32768))
        for warps in (1, 2, 4, 8, 16, 32)
        if 4 <= m * n // (32 * warps) <= 128 and (m <= 4 or n <= 512 or m * n <= 2**14)
    ]


def _whole(grids: list[Grid], sizes: list[dict[str, int]]) -> Grid:
    """The likeliest of some tiles of rows: few rows, each in one piece."""
    width = max(int(n) for grid in grids for n in grid["tile n"])
    if "split m" in grids[0] or "split n" in grids[0] or width < sizes[0]["N"]:
        return grids[0]
    rows = max(2, 2048 // width)
    return _grid(
        m=rows, n=width, warps=_powers(rows * width // 4096, min(32, rows * width // 256)), stages=3
    )


def _rows() -> Iterator[Family]:
    def family(spec: str, kernel: str, sizes: list[dict[str, int]], grids: list[Grid]) -> Family:
        name = f"{spec} {sizes[0]['M']} x {sizes[0]['N']}"
        return Family(name, spec, kernel, sizes, [_whole(grids, sizes), *grids], 1, {"X": "bf16"})

    for width, counts in (
        (128, (262144, 4096)),
        (1024, (32768, 512)),
        (4096, (16384, 1024, 32)),
        (7168, (4096, 128)),
        (32768, (1024, 64)),
    ):
        norm = family(
            "rmsnorm", "normalise", _sizes("M", *counts, N=width), _tiles("m", "n", width)
        )
        yield norm
        if width == 4096:
            yield replace(norm, name=f"{norm.name}, Helion", backend="helion", share=1.5)
    for count, width in (131072, 256), (8192, 4096), (1024, 32768):
        yield family("row_softmax", "rows", _sizes("M", count, N=width), _tiles("m", "n", width))
    merges = {"then_n": (512, 1024), "then_warps": (4, 8)}
    split = _grid(m=2, n=(1024, 2048, 4096), warps=(4, 8, 16), split_n=_powers(4, 64), **merges)
    long = family("row_softmax", "rows_parts", _sizes("M", 32, N=131072), [split])
    yield replace(long, edit=("N by auto", "N by auto split auto"))
    for count, width in (16384, 4096), (262144, 128), (256, 65536):
        parts = _powers(max(2**14 // width, 1), max(2**17 // width, 2))
        grids = [x for x in _tiles("m", "n", min(width, 512), split_m=parts) if x["warps"][0] != 32]
        yield family("column_sum", "columns_parts", _sizes("M", count, N=width), grids)
    yield family("swiglu", "gated", _sizes("M", 8192, 512, 16, N=4096), _tiles("m", "n", 2048))
    sizes = _sizes("B S", (64, 64), (1, 64), (8, 64), H=16, HV=32, K=128, V=128)
    step = _grid(d=128, n=_powers(8, 128), warps=(1, 2, 4, 8))
    yield Family("gdn_decode", "gdn_decode", "step", sizes, [step], 1.2)


def _others() -> Iterator[Family]:
    sizes = _sizes("B T", (4, 2048), (1, 1024), H=16, K=128, V=128)
    states = _grid(n=(8, 16, 32, 64), warps=(4, 8), stages=(2, 3, 4), tma=(0, 1))
    outputs = _grid(n=(32, 64, 128), d=(32, 64, 128), warps=(4, 8), stages=(2, 3), tma=0)
    for x in "bf16", "f32":
        yield Family(f"deltanet_h {x}", "deltanet_h", "chunk_h", sizes, [states], 2, {"X": x})
        yield Family(f"deltanet_o {x}", "deltanet_o", "chunk_o", sizes, [outputs], 2, {"X": x})
    sizes = _sizes("M", 8192, 512, D=4096, A=32, R=16, N=4096)
    shrink = _grid(m=(16, 32, 64), d=(64, 128, 256), warps=4, stages=(3, 5))
    expand = _grid(m=(16, 64, 128), n=(64, 128, 256), warps=(4, 8))
    yield Family("lora shrink", "lora", "shrink", sizes, [shrink], 1.2, {"X": "bf16"})
    yield Family("lora expand", "lora", "expand", sizes, [expand], 1.2, {"X": "bf16"})


FAMILIES = {
    family.name: family
    for group in (_matmuls, _attentions, _decodes, _rows, _others)
    for family in group()
}
