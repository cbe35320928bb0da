"""Refuses a config that the model chose, if its compiled kernel spills registers."""

import re
from typing import Any

import triton

from codegen.runtime.configs import Config, _Guess


def _spills(binary: Any) -> int:
    """Bytes of stack on NVIDIA, and registers on AMD."""
    if "amdgcn" in binary.asm:
        return sum(map(int, re.findall(r"\.vgpr_spill_count:\s+(\d+)", binary.asm["amdgcn"])))
    # A cubin's attributes are a tag, a length, a symbol and a value. 0x11 is the frame's size.
    frames = re.findall(rb"\x04\x11\x08\x00..\x00\x00(...)\x00", binary.asm["cubin"], re.DOTALL)
    return sum(int.from_bytes(frame, "little") for frame in frames)


class _Vetted:
    """Stands in for a kernel at its first launch, which it compiles before it runs anything."""

    def __init__(self, kernel: Any, guess: _Guess) -> None:
        self.kernel, self.guess = kernel, guess

    def run(self, *args: Any, **options: Any) -> Any:
        self.guess.spills = _spills(self.kernel.run(*args, **options | {"warmup": True}))
        if self.guess.spills:
            raise triton.OutOfResources(self.guess.spills, 0, "spilled registers")
        return self.kernel.run(*args, **options)


def _vetted(kernel: Any, config: Config) -> Any:
    if isinstance(config, _Guess) and config.spills != 0 and not triton.knobs.runtime.interpret:
        return _Vetted(kernel, config)
    return kernel
