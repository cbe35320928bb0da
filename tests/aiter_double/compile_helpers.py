"""A script that compiles the Triton kernels around `mla_decode_fwd` for both AMD GPUs.

It takes the path of an aiter file, and prints each kernel's GPU, name and shared memory.
"""

import sys
from pathlib import Path
from unittest import mock

import torch
import triton

from codegen.harness import modules, offline
from codegen.ir.targets import TARGETS


def meta(*shape, dtype=torch.int32):
    return torch.empty(shape, dtype=dtype, device="meta")


def main(path):
    module, package, launch = modules.load_file(path), mock.Mock(), triton.JITFunction.run
    sys.modules["aiter.mla"] = package.mla
    package.per_tensor_quant_hip = lambda x, scale, quant_dtype: (x.to(quant_dtype), scale)
    module._mla_work = lambda *args: {}

    def compile_only(*args, **options):
        binary = launch(*args, **options | {"warmup": True})
        print(binary.metadata.target.arch, binary.name, binary.metadata.shared)

    triton.JITFunction.run = compile_only
    for arch, fp8 in ("gfx942", torch.float8_e4m3fnuz), ("gfx950", torch.float8_e4m3fn):
        triton.runtime.driver.set_active(offline._driver(TARGETS[arch]))
        package.dtypes.fp8, q = fp8, meta(4, 16, 576, dtype=torch.bfloat16)
        for kv, paging in (
            (meta(64, 576, dtype=fp8), {"indptr": meta(5)}),
            (meta(8, 16, 576, dtype=q.dtype), {"lengths": meta(4), "table": meta(4, 2)}),
            (meta(8, 12, 576, dtype=fp8), {"indptr": meta(5), "indices": meta(8), "last": meta(4)}),
        ):
            aiter = module._Aiter("", package, arch, 256)
            module._mla_decode(aiter, q, kv, 0.04, 1.0, quantise=True, splits=None, **paging)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
