"""Keeps stores of 4 bits from racing on the byte that two elements share.

Before:
    in  x: f32[M]
    out y: u4[M]
    kernel k {
      parallel m in M {
        y[m] = x[m]
      }
    }

After:
    tmp y_values: i32[M]
    tmp y_stored: bool[M] = 0
    kernel k_apart:
      parallel m in M
      y_values[m] = u4(x[m])
      y_stored[m] = True
    kernel k:
      parallel i in M by auto
      y[i] = where(y_stored[i], y_values[i], y[i])
"""

from dataclasses import replace

from codegen.ir.build import apply, cast, const, load
from codegen.ir.derived import Coarse, drivers
from codegen.ir.maths import Expr, For, Index, Kernel, Statement, Store, Tensor
from codegen.ir.multiples import Multiples
from codegen.ir.op import Op
from codegen.ir.types import TYPES
from codegen.ir.walk import find, roots, stores
from codegen.passes.common import tensor_name, unused


def stage(op: Op) -> Op:
    """Requires the kernels' final tiles. Guarantees that each store of 4 bits is `whole_bytes`.

    Any other goes to a `tmp` with room for each element, from which a further kernel packs it.
    """
    kernels: list[Kernel] = []
    for kernel in op.kernels:
        packed = [store for store in stores(kernel) if store.tensor.type.packed]
        shared = [x.tensor for x in packed if not whole_bytes(x, kernel, Multiples.of(op))]
        staged = {}
        for tensor in dict.fromkeys(shared):
            op, staged[tensor] = _stand_ins(op, tensor)
        made = [replace(kernel, body=_redirected(kernel.body, staged))]
        made += [_packing(tensor, *parts) for tensor, parts in staged.items()]
        for piece in made[:-1]:
            name = unused(f"{kernel.name}_apart", (x.name for x in [*op.kernels, *kernels]))
            origin = kernel.name if piece.origin is None else piece.origin
            kernels.append(replace(piece, name=name, origin=origin))
        kernels.append(replace(made[-1], name=kernel.name))
    return replace(op, kernels=tuple(kernels))


def whole_bytes(store: Store, kernel: Kernel, multiples: Multiples) -> tuple[Coarse, Expr] | None:
    """The pairs of a store and its last subscript in bytes, if one tile holds both elements of
    each byte, and stores both or neither."""
    *outer, last = store.subscripts
    found = multiples.with_even(store.tensor.shape[-1]).coarse(last, 2)
    if not (found and found[0].whole):
        return None
    index = found[0].index
    tested = any(index in x.free for x in (*outer, *filter(None, [store.when])))
    driving = any(
        index in drivers(other)
        for other in find(Index, *roots(kernel))
        if other.role != "axis" or any(other in at.free for at in outer)
    )
    return None if tested or driving else found


def _stand_ins(op: Op, tensor: Tensor) -> tuple[Op, tuple[Tensor, Tensor]]:
    made = []
    for word, type in ("values", TYPES[tensor.type.compute]), ("stored", TYPES["bool"]):
        name = tensor_name(op, f"{tensor.name}_{word}")
        made.append(Tensor(name, "tmp", type, tensor.shape, word == "stored", when=tensor.when))
        op = replace(op, tensors=(*op.tensors, made[-1]))
    return op, (made[0], made[1])


def _redirected(
    body: tuple[Statement, ...], staged: dict[Tensor, tuple[Tensor, Tensor]]
) -> tuple[Statement, ...]:
    done: list[Statement] = []
    for statement in body:
        if isinstance(statement, For):
            done.append(replace(statement, body=_redirected(statement.body, staged)))
        elif isinstance(statement, Store) and statement.tensor in staged:
            values, stored = staged[statement.tensor]
            rounded = cast(statement.tensor.type, statement.value)
            done.append(replace(statement, tensor=values, value=rounded))
            done.append(replace(statement, tensor=stored, value=const(True), comment=""))
        else:
            done.append(statement)
    return tuple(done)


def _packing(tensor: Tensor, values: Tensor, stored: Tensor) -> Kernel:
    *outer, last = (
        Index("i32", "ijklmnopqrstuvwx"[dim], "parallel", dim, const(0), size)
        for dim, size in enumerate(tensor.shape)
    )
    at = *outer, replace(last, by="auto")
    value = apply("where", load(stored, *at), load(values, *at), load(tensor, *at))
    comment = f"Packs what was stored to `{tensor.name}`."
    return Kernel("", at, (Store(tensor, at, value),), comment=comment, origin="")
