"""Looks at a compiled kernel before it runs: for spills, and for faults in its products."""

import functools
import re
from collections.abc import Callable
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
_COMMIT = "wgmma.commit_group.sync.aligned;"
_WAIT = " wgmma.wait_group.sync.aligned 0;"


def _with_waits(ptx: str) -> str:
    """Triton lets a loop's products run on into its next turn, which overwrites the registers that
    they read their first operand from. So such a turn must wait for them all at its end."""
    blocks = re.split(r"(?=\$L__BB)", ptx)  # at each label, and each jump to one
    for at, block in enumerate(blocks):
        if re.search(_RUNS_ON, block, re.DOTALL):
            before, wait, after = block.rpartition("wgmma.wait_group.sync.aligned ")
            blocks[at] = before + wait + "0" + after.lstrip("0123456789")
    return "".join(blocks)


def _refills_too_soon(ttgir: str) -> bool:
    """Whether a loop copies into the very buffer that a product may still be reading. Triton gives
    a tile's ring a spare buffer for that only if the product is its one use."""
    for ring, depth in re.findall(r"(%\w+) = ttg.local_alloc : \(\) -> \S+<(\d+)x", ttgir):
        if ttgir.count(f"memdesc_index {ring}[") < int(depth) + 2:  # those ahead, one more, a read
            continue
        views, is_read = {ring}, False
        for line in ttgir.splitlines():
            names = re.findall(r"%\w+", line)
            if "warp_group_dot_wait" in line:
                is_read = is_read and "pendings = 0" not in line
            elif views.intersection(names):
                if is_read and "global_to_local" in line:
                    return True
                is_read = is_read or "isAsync = true" in line
                views.update(names[:1] if "= ttg.memdesc_" in line else ())
    return False


def _with_narrow_sums(ptx: str) -> str:
    """ptxas derives the descriptors at one address from one another. Unless they ascend, it may
    pick one that it has yet to compute. It leaves them alone if their halves are added apart."""
    described = set(re.findall(r"%rd\d+", "".join(re.findall(r"wgmma.mma_async[^;]*", ptx))))
    sums: dict[str, list[re.Match[str]]] = {}
    for found in re.finditer(r"add.s64\s+(%rd\d+), (%rd\d+), (-?\d+);", ptx):
        if found[1] in described:
            sums.setdefault(found[2], []).append(found)
    for base, group in sums.items():
        steps = [int(found[3]) for found in group]
        if steps == sorted(steps) and steps[-1] - steps[0] < 2**31:
            continue
        for found, step in zip(group, steps, strict=True):
            high = step + 2**31 >> 32  # an address never carries into that half
            apart = f"add.s32 lo, lo, {step - (high << 32)}; add.s32 hi, hi, {high};"
            halves = f".reg .b32 lo, hi; mov.b64 {{lo, hi}}, {base}; {apart}"
            ptx = ptx.replace(found[0], f"{{{halves} mov.b64 {found[1]}, {{lo, hi}};}}")
    return ptx


def _mending(mend: Callable[[str, str], str], *given: Any) -> tuple[str, str]:
    """A hook on Triton's stages, which spares a second compile. Its result is a cache's key."""
    if given and "ptx" in (stages := given[1]):
        lower, print_out, seen = stages["llir"], stages["ptx"], [""]

        def lowered(module: Any, metadata: Any) -> Any:
            seen[0] = str(module)
            return lower(module, metadata)

        stages["llir"], stages["ptx"] = lowered, lambda *code: mend(seen[0], print_out(*code))
    return "mended", "mended"


class _Vetted:
    """Stands in for a kernel at a launch, and compiles it before it runs anything."""

    def __init__(self, kernel: Any, config: Config) -> None:
        self.kernel, self.config = kernel, config

    def run(self, *args: Any, **options: Any) -> Any:
        if _HAS_PRODUCTS:
            knobs = triton.knobs.runtime
            theirs = knobs.add_stages_inspection_hook
            knobs.add_stages_inspection_hook = theirs or functools.partial(_mending, self.mended)
            try:
                binary = self.compiled(*args, **options)
                return self.kernel.run(*args, **options | self.overrides(binary))
            finally:
                knobs.add_stages_inspection_hook = theirs
        else:
            self.compiled(*args, **options)
            return self.kernel.run(*args, **options)

    def compiled(self, *args: Any, **options: Any) -> Any:
        binary = self.kernel.run(*args, **options | {"warmup": True})
        if _HAS_PIPELINES and self.config.get("pipelined"):
            # What the roles have in common waits on the stack, outside their loops.
            if isinstance(self.config, _Guess) and (spills := _spills(binary)) > 128:
                self.config.spills = spills
                raise triton.OutOfResources(spills, 128, "spilled registers")
        elif hasattr(self.config, "spills"):
            self.config.spills = _spills(binary)
            if self.config.spills:
                raise triton.OutOfResources(self.config.spills, 0, "spilled registers")
        return binary

    if _HAS_PRODUCTS:

        def mended(self, ttgir: str, ptx: str) -> str:
            if not self.config.get("pipelined"):  # that places its own waits
                ptx = _with_waits(ptx)
                if _refills_too_soon(ttgir):
                    ptx = re.sub(f"({_COMMIT})(?:{_WAIT})?", rf"\1{_WAIT}", ptx)
            return _with_narrow_sums(ptx)

        def overrides(self, binary: Any) -> Any:
            """The options that compile a kernel again, if it was made without the hook."""
            if not hasattr(binary, "overrides"):
                ptx, binary.overrides = binary.asm.get("ptx", ""), {}
                if (safe := self.mended(binary.asm.get("ttgir", ""), ptx)) != ptx:
                    cache = triton.runtime.cache.get_cache_manager(binary.hash)
                    binary.overrides["ir_override"] = cache.put(safe, "mended.ptx", binary=False)
            return binary.overrides


def _vetted(kernel: Any, config: Config) -> Any:
    if triton.knobs.runtime.interpret:
        return kernel
    if _HAS_PRODUCTS:
        return _Vetted(kernel, config)
    else:
        doubtful = isinstance(config, _Guess) and config.spills != 0
        return _Vetted(kernel, config) if doubtful else kernel
