"""The GPUs that the compiler knows. Generated files carry a printed copy of what they need."""

from dataclasses import dataclass
from typing import Literal

Vendor = Literal["nvidia", "amd", "generic"]
Trait = Literal[
    "tf32",  # its matrix units take tf32
    "tf32x3",  # and Triton builds an f32 product from three of those
    "native_rounding",  # one instruction rounds to tf32, and bf16 widens in pairs
    "overlap",  # a launch may overlap the end of the kernel before it
    "tma",  # it has a copy engine
    "scaled_dot",  # it has instructions for fp4 with e8m0 scales
    "any_fp8",  # it reads the flavour of fp8 that it does not compute in
    "slow_fp8_transpose",  # it loads a transposed fp8 operand a byte at a time
    "no_narrow_pipeline",  # Triton 3.6 crashes in pipelining a dot under 16 columns
    "two_stages",  # a loop is best run two stages deep
    "thread_limit",  # a grid has fewer than 2**32 threads
]


@dataclass(frozen=True)
class Target:
    """An architecture, with the figures of one GPU that has it."""

    arch: str
    vendor: Vendor
    generation: int  # orders a vendor's architectures; on NVIDIA, the compute capability
    sms: int
    shared: int  # bytes for one program
    fp8: str | None  # the torch dtype that it computes in
    traits: tuple[Trait, ...]
    explained: bool = False  # `gencode explain` compiles for it unasked
    name: str = ""  # of the GPU, as its driver gives it
    peak: tuple[float, float] | None = None  # its bytes, and 16-bit matrix flops, a microsecond
    # Those for each multiprocessor, by its datasheet, over an H100's.
    pace: tuple[float, float] = (1, 1)

    @property
    def warp(self) -> int:
        """The threads of a warp."""
        return 64 if self.vendor == "amd" else 32


FP8_FLAVOURS = {"float8_e4m3fn": "float8e4nv", "float8_e4m3fnuz": "float8e4b8"}  # torch: Triton
_FN, _FNUZ = FP8_FLAVOURS
_AMPERE: tuple[Trait, ...] = ("tf32", "tf32x3")
_HOPPER: tuple[Trait, ...] = (*_AMPERE, "native_rounding", "overlap", "tma")
_BLACKWELL: tuple[Trait, ...] = (*_HOPPER, "scaled_dot")
_CDNA: tuple[Trait, ...] = ("any_fp8", "no_narrow_pipeline", "two_stages", "thread_limit")

TARGETS = {
    target.arch: target
    for target in (
        Target("sm80", "nvidia", 80, 108, 166912, None, _AMPERE, explained=True, pace=(0.74, 0.39)),
        Target("sm86", "nvidia", 86, 84, 101376, None, _AMPERE, pace=(0.44, 0.25)),
        Target("sm89", "nvidia", 89, 128, 101376, _FN, _AMPERE, pace=(0.31, 0.17)),
        Target(
            "sm90",
            "nvidia",
            90,
            132,
            232448,
            _FN,
            (*_HOPPER, "slow_fp8_transpose"),
            explained=True,
            name="NVIDIA H100 80GB HBM3",
            peak=(3.0e6, 790e6),
        ),
        Target(
            "sm100", "nvidia", 100, 148, 232448, _FN, _BLACKWELL, explained=True, pace=(2.1, 2.0)
        ),
        Target("sm120", "nvidia", 120, 170, 101376, _FN, _BLACKWELL, pace=(0.42, 0.16)),
        Target("gfx90a", "amd", 0x90A, 104, 65536, None, _CDNA, pace=(0.62, 0.23)),
        Target(
            "gfx942",
            "amd",
            0x942,
            304,
            65536,
            _FNUZ,
            (*_CDNA, "tf32"),
            explained=True,
            pace=(0.69, 0.57),
        ),
        Target(
            "gfx950",
            "amd",
            0x950,
            256,
            163840,
            _FN,
            (*_CDNA, "scaled_dot"),
            explained=True,
            pace=(1.2, 1.3),
        ),
    )
}

# What a call assumes in Triton's interpreter, and on a device of another maker.
STAND_INS = (
    Target("cpu", "generic", 0, 4, 1 << 20, _FN, (*_AMPERE, "tma", "slow_fp8_transpose")),
    Target("other", "generic", 0, 64, 1 << 16, _FN, (*_AMPERE, "tma")),
)
