"""Looks at a compiled kernel before it runs: for spills, and for a race in its products."""

import re
from typing import Any

import triton

from codegen.runtime.configs import Config, _Guess
from codegen.runtime.facts import _HAS_PIPELINES, _HAS_PRODUCTS


def _spills(binary: Any) -> int:
    """Bytes of stack on NVIDIA, and registers on AMD."""
    if "amdgcn" in binary.asm:
        return sum(map(int, re.findall(r"\.vgpr_spill_count:\s+(\d+)", binary.asm["amdgcn"])))
    # A cubin's attributes are a tag, a length, a symbol and a value. 0x11 is the frame's size.
    frames = re.findall(rb"\x04\x11\x08\x00..\x00\x00(...)\x00", binary.asm["cubin"], re.DOTALL)
    return sum(int.from_bytes(frame, "little") for frame in frames)


# An operand in registers is a second list in braces. Triton follows it with a wait for too few.
_RUNS_ON = r"wgmma.mma_async[^;]*}, {[^;]*;(?:(?!wgmma.[mw]).)*wgmma.wait\S* [1-9]"


def _with_waits(ptx: str) -> str:
    """Triton lets a loop's products run on into its next turn, which overwrites the registers that
    they read their first operand from. So such a turn must wait for them all at its end."""
    blocks = re.split(r"(?=\$L__BB)", ptx)  # at each label, and each jump to one
    for at, block in enumerate(blocks):
        if re.search(_RUNS_ON, block, re.DOTALL):
            before, wait, after = block.rpartition("wgmma.wait_group.sync.aligned ")
            blocks[at] = before + wait + "0" + after.lstrip("0123456789")
    return "".join(blocks)


def _overrides(binary: Any) -> dict[str, str]:
    """The options that compile a kernel again without that race, if it has it."""
    if not hasattr(binary, "overrides"):
        ptx, binary.overrides = binary.asm.get("ptx", ""), {}
        if (safe := _with_waits(ptx)) != ptx:
            cache = triton.runtime.cache.get_cache_manager(binary.hash)
            binary.overrides["ir_override"] = cache.put(safe, "waiting.ptx", binary=False)
    return binary.overrides  # type: ignore[no-any-return]


class _Vetted:
    """Stands in for a kernel at a launch, and compiles it before it runs anything."""

    def __init__(self, kernel: Any, config: Config) -> None:
        self.kernel, self.config = kernel, config

    def run(self, *args: Any, **options: Any) -> Any:
        binary = self.kernel.run(*args, **options | {"warmup": True})
        if _HAS_PIPELINES and self.config.get("pipelined"):  # it places its own waits
            # What the roles have in common waits on the stack, outside their loops.
            if isinstance(self.config, _Guess) and (spills := _spills(binary)) > 128:
                raise triton.OutOfResources(spills, 128, "spilled registers")
            return self.kernel.run(*args, **options)
        if hasattr(self.config, "spills"):
            self.config.spills = _spills(binary)
            if self.config.spills:
                raise triton.OutOfResources(self.config.spills, 0, "spilled registers")
        if _HAS_PRODUCTS:
            options |= _overrides(binary)
        return self.kernel.run(*args, **options)


def _vetted(kernel: Any, config: Config) -> Any:
    if triton.knobs.runtime.interpret:
        return kernel
    if _HAS_PRODUCTS:
        return _Vetted(kernel, config)
    else:
        doubtful = isinstance(config, _Guess) and config.spills != 0
        return _Vetted(kernel, config) if doubtful else kernel
