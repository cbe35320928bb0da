"""Declares a kernel's indices and axes."""

from typing import Literal

from codegen.frontend import constants, expressions, limits, syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.report import count, listing
from codegen.ir import build
from codegen.ir.maths import Expr, Index, Positions, Tensor, Tiling
from codegen.ir.walk import ordered

Role = Literal["parallel", "for", "axis"]


def axes_of(*values: Expr) -> tuple[Index, ...]:
    """The axes that any of `values` lies along."""
    return ordered({index for value in values for index in value.free if index.role == "axis"})


class Indices:
    """The indices of one kernel. A faulty range is made empty, and its indices are `damaged`."""

    def __init__(self, first_order: int) -> None:
        self._first_order = first_order
        self.by_order: dict[int, Index] = {}
        self.positions: list[Positions] = []
        self.damaged: set[Index] = set()

    def declare(self, loop: syntax.Loop, role: Role, context: Context) -> list[Index]:
        """Checks `names in range`, and adds the names to the context's scope."""
        if len(self.by_order) + len(loop.names) > limits.INDICES:
            message = f"a kernel may have at most {limits.INDICES} indices and axes"
            context.report.stop(
                Code.TOO_LARGE, loop.span, message, "divide it into several kernels"
            )
        tiling = (None, None) if role == "for" else hints(loop, role, context)
        bounds: list[tuple[Expr, Expr]] | None
        call = _positions_call(loop, context) if role == "parallel" else None
        if call:
            found = _positions(loop, call, context)
            bounds = [(build.const(0), end) for end in build.present(found[0])] if found else None
        else:
            found, both = None, _bounds(loop, context)
            bounds = [both] * len(loop.names) if both else None
        indices = []
        for k, name in enumerate(loop.names):
            lo, hi = bounds[k] if bounds else (build.const(0), build.const(0))
            dtype, order = build.common([lo, hi]), self._first_order + len(self.by_order)
            lo, hi = build.convert(lo, dtype), build.convert(hi, dtype)
            index = Index(dtype, name.text, role, order, lo, hi, *tiling, name.span)
            self.by_order[order] = index
            context.scope.declare(name, "index", index)
            indices.append(index)
        if not bounds:
            self.damaged.update(indices)
        if found:
            self.positions.append(Positions(tuple(indices), *found))
        return indices


def hints(loop: syntax.Loop, role: Role, context: Context) -> tuple[Tiling, Tiling]:
    """Its `by` and its `split`."""
    by = _tiling(loop.by, "by", context)
    if loop.split and role == "parallel":
        message, remedy = "a `parallel` index cannot take `split`", "only an `axis` can be split"
    elif loop.split and role == "for" and not loop.by:
        message, remedy = "a `for` can be split only in chunks", "put `by auto` before `split`"
    else:
        return by, _tiling(loop.split, "split", context)
    context.report.add(Code.MISPLACED, loop.split.span, message, remedy)
    return by, None


def _tiling(node: syntax.Expr | syntax.Auto | None, word: str, context: Context) -> Tiling:
    if node is None:
        return None
    if isinstance(node, syntax.Auto):
        return "auto"
    return constants.power_of_two(node, context, f"the value of `{word}`")


def _bounds(loop: syntax.Loop, context: Context) -> tuple[Expr, Expr] | None:
    lo = _bound(loop.lo, context) if loop.lo else build.const(0)
    hi = _bound(loop.hi, context)
    return (lo, hi) if lo and hi else None


def _bound(node: syntax.Expr, context: Context) -> Expr | None:
    bound = expressions.integer(node, context, "a range's bound")
    if bound and (axes := axes_of(bound)):
        names = listing([axis.name for axis in axes], "and")
        message = f"a range cannot vary along an axis, and this bound varies along {names}"
        remedy = (
            "use the widest range and select with `where`, or make that axis a `parallel` index"
        )
        context.report.add(Code.RANGE_ALONG_AXIS, node.span, message, remedy)
        return None
    return bound


def _positions_call(loop: syntax.Loop, context: Context) -> syntax.Call | None:
    call = loop.hi
    if loop.lo or not isinstance(call, syntax.Call) or context.scope.get("positions"):
        return None
    return call if call.name.text == "positions" else None


def _positions(
    loop: syntax.Loop, call: syntax.Call, context: Context
) -> tuple[Tensor, Expr] | None:
    """The tensor of ids, and the id that is looked for."""
    if call.axes or len(call.args) != 2 or not isinstance(call.args[0], syntax.Name):
        message = "`positions` takes the name of a tensor, and an integer"
        context.report.add(Code.BAD_POSITIONS, call.span, message, "write `positions(ids, e)`")
        return None
    entry = context.scope.find(call.args[0], "tensor")
    wanted = expressions.integer(call.args[1], context, "an id")
    ids = entry.meaning if entry else None
    if not isinstance(ids, Tensor):
        return None
    if ids.type.compute not in ("i32", "i64"):
        message = f"`positions` needs a tensor of integers, and `{ids.name}` is {ids.type.name}"
        remedy = "store the ids in an i32 `tmp` in an earlier kernel"
    elif ids.listed or ids.role == "out":
        message = f"`positions` cannot search {'a list of tensors' if ids.listed else 'an `out`'}"
        remedy = "store the ids in a `tmp` in an earlier kernel"
    elif len(loop.names) != len(ids.shape):
        message = f"`{ids.name}` has {count(len(ids.shape), 'dimension')}"
        remedy = f"name one index for each, and not {len(loop.names)}"
    else:
        return (ids, wanted) if wanted else None
    context.report.add(Code.BAD_POSITIONS, loop.span, message, remedy)
    return None
