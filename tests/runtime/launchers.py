"""Runs generated files down to Triton's launcher on a stand-in for a GPU, with nothing compiled.

Triton still specialises each launch that it sees, so the launches that go around it can be held
to what it would have done. It needs a process in which TRITON_INTERPRET is off.
"""

from types import MappingProxyType, SimpleNamespace

import torch
import triton

from codegen.harness import modules, offline
from codegen.ir.targets import TARGETS

LAUNCHES = []  # the key of each binary that ran, its grid, and what it read of its arguments
LOOKUPS = []  # the kernels that were launched through Triton


def _read(kind, value):
    if isinstance(kind, tuple):
        return [x for pair in zip(kind, value, strict=True) for x in _read(*pair)]
    if kind == "constexpr":
        return []
    if kind.startswith("tensordesc"):
        return [(value.base.data_ptr(), *value.shape, *value.strides, *value.block_shape)]
    if kind.startswith("*"):
        return [value if isinstance(value, int) else value.data_ptr()]
    assert isinstance(value, float if kind.startswith("fp") else int)
    return [repr(value)]  # which tells -0.0 from 0.0


class _Binary:
    function, packed_metadata, asm = 1, (), MappingProxyType({"cubin": b""})

    def __init__(self, key, signature, target):
        self.key, self.kinds = key, tuple(signature.values())
        self.metadata = SimpleNamespace(target=target)

    def launch_metadata(self, *args):
        return self.key

    def run(self, x, y, z, stream, function, packed, metadata, enter, leave, *args):
        if enter:
            enter(metadata)
        LAUNCHES.append((self.key, (x, y, z), _read(self.kinds, args)))

    def __getitem__(self, grid):
        hook = triton.knobs.runtime.launch_enter_hook
        return lambda *args: self.run(*grid, 0, 1, (), self.key, hook, None, *args)


_RUN = triton.JITFunction.run


def install(arch):
    """Returns the GPU, as `using` takes it."""
    target = TARGETS[arch]
    driver = offline._driver(target)
    driver.get_current_device = lambda: 0
    triton.runtime.driver.set_active(driver)

    def compile_nothing(kernel, key, signature, device, *rest):
        binary = _Binary((kernel.src, key), signature, driver.get_current_target())
        kernel.device_caches[device][0][key] = binary
        return binary

    def counted(kernel, *args, **options):
        LOOKUPS.append(kernel)
        return _RUN(kernel, *args, **options)

    triton.JITFunction._do_compile, triton.JITFunction.run = compile_nothing, counted
    return target.name, target.arch, target.sms, target.shared


def compare(name, source, make_calls, sizes, configs=None, arch="sm90"):
    """Makes each call twice, and once in a file that always asks Triton.

    Returns the share of the calls that went around Triton the first time.
    """
    gpu, calls = install(arch), list(make_calls(sizes))
    direct, plain = modules.load(source), modules.load(source)
    plain._learn = lambda *args: None
    if "helion" in vars(plain):
        direct._compile = plain._compile
    plain._TABLES = direct._TABLES = {}
    plain._STAND_INS = direct._STAND_INS = {}
    made, count = {}, 0

    def allocate(name, shape, dtype, device, zeroed):
        return made.setdefault((name, shape), torch.empty(shape, dtype=dtype, device=device))

    def launches(module, arguments):
        LAUNCHES.clear()
        LOOKUPS.clear()
        modules.entry(module, name)(*arguments)
        return list(LAUNCHES)

    with (
        modules.controls(direct).using(gpu, configs, allocate),
        modules.controls(plain).using(gpu, configs, allocate),
    ):
        for arguments in calls:
            plain._LAUNCHERS.clear()
            plain._recent = None
            wanted = launches(plain, arguments)
            assert launches(direct, arguments) == wanted
            count += bool(wanted) and not LOOKUPS
            assert launches(direct, arguments) == wanted
            made.clear()
    return count / len(calls)


def hooked(source):
    """How many of two launches a hook sees while it is set, and the lookups once it is gone."""
    module, seen, x = modules.load(source), [], empty(4, 4)
    with modules.controls(module).using(install("sm90")):
        module.shift(x, x, 0, 1.0)
        triton.knobs.runtime.launch_enter_hook.add(seen.append)
        module.shift(x, x, 0, 1.0)
        module.shift(x[1:], x[1:], 0, 1.0)
        triton.knobs.runtime.launch_enter_hook.remove(seen.append)
        LOOKUPS.clear()
        module.shift(x, x, 0, 1.0)
    return len(seen), len(LOOKUPS)


def empty(*shape, dtype=torch.float32, device="cpu"):
    return torch.empty(shape, dtype=dtype, device=device)


def shift_calls(sizes):
    for m in sizes:
        for n in (48, 1, 49):
            x, z, wider = empty(m, n), empty(m, n), empty(m, n + 16)
            yield from ((x, x, 3, scale) for scale in (0.5, 0.0, -0.0))
            yield from ((x, z, by, 2.0) for by in (1, 16, 5, -(2**31)))
            yield empty(n, m).T, wider[:, :n], 7, 1.0
            yield empty(1, n).expand(m, n), wider[:, 1 : n + 1], 7, 1.0


def pick_calls(sizes):
    lists = [[empty(24) for _ in range(3)] for _ in range(2)]
    for m in sizes:
        for w in (*lists, empty(3, 24), [*lists[0][:2], empty(25)[1:]]):
            yield w, empty(m, dtype=torch.int32)


def huge_calls(sizes):
    """Either side of 2 GiB, and of 2**31 elements, in one bucket where there is one."""
    for m in (2**19 - 16, 2**19 - 32, 2**19, 2**21 - 4096, 2**21 - 2048, 2**21 - 16, 2**21):
        yield empty(m, 1024, device="meta"), empty(m, 1024, device="meta"), 0, 1.0


def matmul_calls(sizes):
    b = empty(64, 128, dtype=torch.float16)
    return ((empty(m, 64, dtype=torch.float16), b) for m in sizes)


def turned_calls(sizes):
    """With `b` by rows, by columns, and off a 16-byte boundary."""
    for a, b in matmul_calls(sizes):
        shifted = empty(b.numel() + 1, dtype=b.dtype)[1:].view(b.shape)
        yield from ((a, x) for x in (b, b.T.contiguous().T, shifted))


def attention_calls(sizes):
    return ([empty(2, 2, t, 64, dtype=torch.bfloat16) for _ in "qkv"] for t in sizes)


def moe_calls(sizes):
    def half(*shape):
        return empty(*shape, dtype=torch.float16)

    lists = [[half(64, 64) for _ in range(8)] for _ in range(2)]
    weights = half(8, 64), *lists, half(8, 64, 64), half(64, 64), half(64, 64), half(64, 64)
    return ((half(m, 64), *weights) for m in sizes)


def list_calls(sizes):
    """With a tensor off a 16-byte boundary at the first call and later, and a bias or none."""
    for n in sizes:
        for start, bias in (1, None), (0, None), (0, empty(3)), (1, empty(3)), (0, None):
            yield [empty(n, 3), empty(8)[start:][:5], empty(0)], empty(), bias
