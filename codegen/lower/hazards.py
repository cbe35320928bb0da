"""Finds the `inout` tensors that a program would read after it has begun to write them."""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.maths import Expr, Kernel, Load, Tensor
from codegen.ir.tile import Access, Loop, Step, Write
from codegen.ir.walk import find, map_kernel, rewriter, writes
from codegen.lower.overlap import apart, disjoint


def overwritten(program: tile.Program) -> list[Tensor]:
    """Requires a program that has not been tidied, in which each read is a step of its own."""
    found: list[Tensor] = []
    _scan(program.body, [], [], found)
    return list(dict.fromkeys(found))


def deciding(kernel: Kernel) -> list[Tensor]:
    """The tensors that a kernel writes, and that also decide which of its iterations there are."""
    loaded = [load.tensor for load in find(Load, *kernel.parallel, *kernel.filters)]
    return [tensor for tensor in writes(kernel) if tensor in loaded]


def read_copies(kernel: Kernel, copies: dict[Tensor, Tensor]) -> Kernel:
    """A kernel that loads from copies of some tensors, made before it runs."""

    def redirect(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in copies:
            return replace(node, tensor=copies[node.tensor])
        return node

    return map_kernel(kernel, rewriter(redirect))


def _scan(
    body: tuple[Step, ...], written: list[Access], loops: list[Loop], found: list[Tensor]
) -> None:
    before = written
    for step in body:
        match step:
            case tile.If():
                before = list(written)
                _scan(step.body, written, loops, found)
            case tile.Else():
                _scan(step.body, before, loops, found)
                written += before
            case Write(args=(Access() as target, _)):
                written.append(target)
            case tile.Assign(args=(Access() as read,)):
                earlier = (x.place for x in written if x.tensor == read.tensor)
                late = not all(disjoint(read.place, place) for place in earlier)
                if late or not all(_keeps_ahead(read, loop) for loop in loops):
                    found.append(read.tensor)
            case Loop(counter=counter) if counter.index.role != "parallel":
                _scan(step.body, written, [*loops, step], found)
            case _:
                # The language keeps the iterations of `parallel` apart.
                _scan(step.body, written, loops, found)


def _keeps_ahead(read: Access, loop: Loop) -> bool:
    """Whether no iteration of a loop reads what an earlier one wrote."""
    targets = (step.args[0] for step in tile.steps(loop.body) if isinstance(step, Write))
    written = [x for x in targets if isinstance(x, Access) and x.tensor == read.tensor]
    if loop.counter.index.role == "for":
        # The checker has seen to a read that moves with it. Any other was named before the loop.
        return not written or loop.counter.index in read.indices
    paired = any(lane.coarse and lane.index is loop.counter.index for lane in read.lanes)
    if not paired and loop.counter.lane not in read.lanes:  # it may have a loop of its own
        return all(disjoint(read.place, target.place) for target in written)
    return all(apart(read.place, target.place, loop.counter.index) for target in written)
