"""What each gloo process runs: `python -m tests.support.ranks STORE RANK COUNT NAME...`.

Each check holds a distributed run to the same work in this one process.
"""

import copy
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, parallel
from torch.distributed.tensor.debug import CommDebugMode

from tests.support import example, only
from tests.support.calling import function, sample

R = Replicate()
BLOCK = """op block {
  in  x: f32[*M, N]
  in  gain: f32[N]
  in  bias: f32[N] = none
  in  want_total: bool = false
  out y: f32[*M, N]
  out total: f32[] = 0 when want_total
  kernel apply {
    parallel m in M by 4 {
      axis n in N
      v = silu(x[m, n]) * gain[n] + bias[n]
      y[m, n] = v
      total[] += sum(n: v * v)
    }
  }
  grad x, gain, bias
}"""


@cache
def op(name, backend="triton"):
    if backend == "package":
        return getattr(__import__(f"generated.{name}", fromlist=[name]), name)
    with only("triton", backend):
        return function(BLOCK if name == "block" else example(name, trained=True), backend)


@cache
def mesh(*shape):
    return init_device_mesh("cpu", shape or (distributed.get_world_size(),))


def spread(x, *placements, over=None):
    if x is None or placements == (Partial(),):
        return x if x is None else DTensor.from_local(x.detach() / 2, mesh(), placements)
    return distribute_tensor(x.detach().clone(), over or mesh(), placements, src_data_rank=None)


def close(got, want):
    got = got.full_tensor() if isinstance(got, DTensor) else got
    step = max(4 * torch.finfo(want.dtype).eps, 1e-4)
    torch.testing.assert_close(got, want, rtol=0, atol=step * (1 + want.abs().max().item()))


def agree(call, tensors, places, result=None, quiet=True, over=None, ours=None):
    """Results and gradients are one process's. A `quiet` forward pass does not communicate."""
    places = [x if isinstance(x, tuple) else (x,) for x in places]
    plain = [x.clone().requires_grad_(x.is_floating_point()) for x in tensors]
    shared = [
        spread(x, *place, over=over).requires_grad_(x.requires_grad)
        for x, place in zip(plain, places, strict=True)
    ]
    with CommDebugMode() if not ours else nullcontext() as mode:
        got = (ours or call)(*shared)
    assert ours or (mode.get_total_counts() == 0) == quiet, mode.get_comm_counts()
    assert result is None or got.placements == result, got.placements
    want = call(*plain)
    seed = torch.randn_like(want)
    close(got, want)
    got.full_tensor().backward(seed)
    want.backward(seed)
    for mine, theirs in zip(shared, plain, strict=True):
        if theirs.requires_grad:
            close(mine.grad, theirs.grad)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            close(call(*shared), want)


def products():
    a, b = torch.randn(5, 7), torch.randn(7, 3)  # so every shard is uneven
    for backend in ("triton", "reference", "package"):
        matmul = op("matmul", backend)
        agree(matmul, [a, b], [Shard(0), R], (Shard(0),))
        agree(matmul, [a, b], [R, Shard(1)], (Shard(1),))
        agree(matmul, [a, b], [Shard(1), Shard(0)], (Partial(),))
        agree(matmul, [a, b], [R, R], (R,))
        agree(matmul, [a, b], [Shard(0), Shard(1)], quiet=False)
        agree(matmul, [a, b], [Partial(), R], quiet=False)
        agree(matmul, [a[:1], b], [Shard(0), R], (Shard(0),))  # one part is empty
    with torch.inference_mode(), torch.autocast("cpu"):
        close(matmul(spread(a, Shard(0)), spread(b.bfloat16(), R)), matmul(a, b.bfloat16()))


def rows():
    x, gain = torch.randn(3, 4, 6), torch.randn(6)
    agree(op("rmsnorm"), [x[0], gain], [Shard(0), R], (Shard(0),))
    agree(op("rmsnorm"), [x[0], gain], [Shard(1), Shard(0)], quiet=False)
    for dim in range(3):
        agree(lambda *xs: op("block")(*xs)[0], [x, gain], [Shard(dim), R], (Shard(dim),))
        agree(lambda *xs: op("block")(*xs, True)[1], [x, gain, gain], [Shard(dim), R, R])
    assert op("block")(spread(x, Shard(0)), spread(gain, R))[1] is None


def heads():
    def delta(*xs):
        return op("gated_delta_rule", "package")(*xs, use_qk_l2norm_in_kernel=True)[0]

    for groups, quiet in ((2, True), (1, False)):  # one key head cannot be shared out
        q, k, v = (
            torch.randn(2, 5, groups, 4),
            torch.randn(2, 5, groups, 4),
            torch.randn(2, 5, 4, 3),
        )
        tensors = [q, k, v, -torch.rand(2, 5, 4), torch.rand(2, 5, 4)]
        agree(delta, tensors, [Shard(2)] * 5, quiet=quiet)
        agree(delta, tensors, [Shard(0)] * 5, (Shard(0),))


def updates():
    for name, cuts in (
        ("lora", {"x": 0, "y": 0}),
        ("lora", {"y": 1}),
        ("gdn_decode", {"state": 0}),
    ):
        call, want = op(name, "package"), sample(name)
        got = {k: _spread_all(x, Shard(cuts[k]) if k in cuts else R) for k, x in want.items()}
        call(**got), call(**want)
        for key, dim in cuts.items():
            assert got[key].placements == (Shard(dim),)
            close(got[key], want[key])
    want = sample("adamw")
    got = {k: _spread_all(x, Shard(0) if isinstance(x, list) else R) for k, x in want.items()}
    op("adamw")(**got), op("adamw")(**want)
    for mine, theirs in zip(got["params"], want["params"], strict=True):
        close(mine, theirs)


def _spread_all(x, place):
    if isinstance(x, list):
        return [spread(member, place) for member in x]
    return spread(x, place) if torch.is_tensor(x) else x


def mistakes():
    matmul, a = op("matmul"), torch.randn(4, 4)
    for _ in range(3):  # so that it has a guard for these shapes
        matmul(a, a)
    with pytest.raises(TypeError, match="only some of the tensors"):
        matmul(a, spread(a, R))
    with pytest.raises(ValueError, match=r"b must have shape \(4, 4\), not \(3, 4\)"):
        matmul(spread(a, Shard(1)), spread(a[:3], Shard(0)))
    with pytest.raises(NotImplementedError, match="no `out=` with DTensors"):
        matmul(spread(a, R), spread(a, R), out=spread(a, R))
    with pytest.raises(ValueError, match="one device mesh"):
        matmul(spread(a, R), spread(a, R, R, over=mesh(1, 2)))


def pending():
    """Tensor parallelism hands on results and gradients whose collective is still running."""

    def later(x):
        return spread(x, Partial()).redistribute(placements=[R], async_op=True).to_local()

    matmul, a, b = op("matmul"), torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
    assert type(waiting := later(a)) is not torch.Tensor
    with torch.no_grad():
        close(matmul(waiting, b), a @ b)
        close(matmul(later(a), b, out=torch.empty(4, 4)), a @ b)
    close(torch.autograd.grad(matmul(later(a), b), b, later(a))[0], a.T @ a)


def compiled():
    matmul, tensors = op("matmul"), [torch.randn(4, 6), torch.randn(6, 2)]
    ours = torch.compile(lambda a, b: matmul(a, b), fullgraph=True, backend="aot_eager")
    agree(matmul, tensors, [Shard(0), R], (Shard(0),), ours=ours)
    agree(matmul, tensors, [Shard(1), Shard(0)], (Partial(),), ours=ours)


def two_axes():
    matmul, grid, tensors = (
        op("matmul", "package"),
        mesh(2, 2),
        [torch.randn(5, 7), torch.randn(7, 3)],
    )
    m, k = Shard(0), Shard(1)
    agree(matmul, tensors, [(m, R), (R, Shard(1))], (m, Shard(1)), over=grid)
    agree(matmul, tensors, [(m, k), (R, Shard(0))], (m, Partial()), over=grid)
    agree(matmul, tensors, [(m, m), (R, R)], (m, m), over=grid)
    agree(matmul, tensors, [(k, k), (Shard(0), Shard(0))], (Partial(), Partial()), over=grid)
    agree(matmul, tensors, [(k, m), (Shard(1), Shard(0))], quiet=False, over=grid)
    delta, keys = op("gated_delta_rule", "package"), torch.randn(2, 3, 2, 4) / 2
    tensors = [keys, keys, torch.randn(2, 3, 4, 3), -torch.rand(2, 3, 4), torch.rand(2, 3, 4)]
    agree(lambda *xs: delta(*xs)[0], tensors, [(m, Shard(2))] * 5, (m, Shard(2)), over=grid)
    agree(lambda *xs: delta(*xs)[0], tensors, [(Shard(2),) * 2] * 5, quiet=False, over=grid)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.inner = nn.Parameter(torch.randn(8)), nn.Parameter(torch.randn(12))
        self.up, self.down = nn.Linear(8, 12), nn.Linear(12, 8)

    def forward(self, x):
        return self.down(op("block")(self.up(op("rmsnorm")(x, self.gain)), self.inner)[0])


def _trains_alike(wrap, shares_rows):
    alone = nn.Sequential(Layer(), Layer())
    ours = wrap(copy.deepcopy(alone))
    for _ in range(2):
        x = torch.randn(6, 8)
        mine = x.chunk(2)[distributed.get_rank()] if shares_rows else x
        for model, batch in ((alone, x), (ours, mine)):
            model(batch).square().mean().backward()
        for got, want in zip(ours.parameters(), alone.parameters(), strict=True):
            close(got.grad, want.grad)
        for model in (alone, ours):
            torch.optim.SGD(model.parameters(), lr=0.1, foreach=False).step()
            model.zero_grad()
    with torch.no_grad():
        close(ours(x), alone(x))


def ddp():
    _trains_alike(nn.parallel.DistributedDataParallel, shares_rows=True)


def fsdp2():
    def wrap(model):
        for layer in model:
            fully_shard(layer, mesh=mesh())
        return fully_shard(model, mesh=mesh())

    _trains_alike(wrap, shares_rows=True)


def tensor_parallel():
    def wrap(model):
        for layer in model:
            layer.inner = nn.Parameter(spread(layer.inner, Shard(0)))
            up = parallel.ColwiseParallel(use_local_output=False)
            parallel.parallelize_module(
                layer, mesh(), {"up": up, "down": parallel.RowwiseParallel()}
            )
        return model

    _trains_alike(wrap, shares_rows=False)


if __name__ == "__main__":
    store, rank, count, *names = sys.argv[1:]
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", init_method=Path(store).as_uri(), rank=int(rank), world_size=int(count)
    )
    for name in names:
        torch.manual_seed(0)
        globals()[name]()
        print(name, "passed", flush=True)
    distributed.barrier()
    distributed.destroy_process_group()
