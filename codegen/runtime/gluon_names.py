"""All that a generated file takes from Gluon, whose names change from one Triton to the next."""

import importlib
from typing import Any

import triton


def _import_gluon() -> Any:
    """A module, since a kernel may read no other global. `archs` are those that it serves: none
    under another Triton, where a barrier that means something else would hang the GPU."""
    found = type(triton)("gluon")
    found.__dict__.update(jit=triton.jit, archs=())
    if triton.__version__.startswith("3.6."):
        homes = {x: importlib.import_module(f"triton.experimental.gluon{x}") for x in _GLUON_NAMES}
        listed = ((x, n.split("=")) for x in homes for n in _GLUON_NAMES[x].split())
        names = {n[0]: getattr(homes[x], n[-1], None) for x, n in listed}
        if all(names.values()):
            found.__dict__.update(names, archs=("sm90",))
    if triton.knobs.runtime.interpret:  # Gluon has no interpreter
        found.__dict__.update(jit=triton.jit)
    return found


# By module of `triton.experimental.gluon`, the names that `_gl` gives, as Triton 3.6 has them.
_GLUON_NAMES = {
    "": "jit",
    ".language": (
        "BlockedLayout DotOperandLayout NVMMADistributedLayout NVMMASharedLayout SliceLayout "
        "allocate_shared_memory arange convert_layout full thread_barrier warp_specialize"
    ),
    ".language.nvidia.ampere.async_copy": (
        "copy_by_threads=async_copy_global_to_shared mbarrier_arrive"
    ),
    ".language.nvidia.hopper": "fence_async_shared warpgroup_mma warpgroup_mma_wait",
    ".language.nvidia.hopper.mbarrier": "MBarrierLayout arrive expect init wait",
    ".language.nvidia.hopper.tma": (
        "async_copy_global_to_shared async_copy_shared_to_global store_wait"
    ),
    ".nvidia.hopper": "TensorDescriptor",
}
_gl = _import_gluon()
