"""Checks that a kernel's reads and stores mean one thing, in whatever order programs run."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from codegen.diagnostics import Span
from codegen.frontend.codes import Code
from codegen.frontend.ranges import Indices
from codegen.frontend.report import Report, listing
from codegen.ir.algebra import Form, polynomial
from codegen.ir.maths import Expr, Index, Tensor
from codegen.ir.walk import flatten, ordered

Kind = Literal["read", "store", "add"]


@dataclass(frozen=True)
class Access:
    """A read or a store as it is written, with the `for` loops around it."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]
    span: Span
    loops: tuple[Index, ...] = ()
    kind: Kind = "read"


def check_accesses(accesses: list[Access], indices: Indices, report: Report) -> None:
    """`accesses` are one kernel's, in the order in which they happen."""
    stores: dict[str, list[Access]] = defaultdict(list)
    for access in accesses:
        if access.kind != "read" and access.tensor.role != "in":
            stores[access.tensor.name].append(access)
            if access.kind == "store":
                _check_race(access, indices, report)
    stored: dict[str, Access] = {}
    for access in accesses:
        name = access.tensor.name
        if access.kind != "read":
            stored.setdefault(name, access)
        elif name in stores:
            _check_read(access, stores[name], stored.get(name), report)


def _check_race(store: Access, indices: Indices, report: Report) -> None:
    ids = {index: found.value.free for found in indices.positions for index in found.indices}
    used = {index for subscript in store.subscripts for index in subscript.free}
    # A range uses only earlier indices, so one pass from the last finds them all.
    for index in reversed(indices.by_order.values()):
        if index in used:
            used |= index.range_free | ids.get(index, frozenset())
    ignored = [x.name for x in indices.by_order.values() if x.role == "parallel" and x not in used]
    if ignored and not used & indices.damaged:
        names = listing(ignored, "and")
        message = f"a race: this address ignores {names}, so parallel iterations store to one place"
        remedy = "use every `parallel` index in the subscripts, reduce over an `axis`, or use `+=`"
        report.add(Code.RACE, store.span, message, remedy)


def _check_read(read: Access, stores: list[Access], earlier: Access | None, report: Report) -> None:
    """A read of a tensor that the kernel also writes."""
    name = read.tensor.name
    if read.tensor.role != "inout":
        message = f"this kernel reads `{name}`, and also writes it on line {stores[0].span.line}"
        remedy = "give the value a name and use that, or read it in a later kernel"
        report.add(Code.READS_OWN_OUTPUT, read.span, message, remedy)
        return
    if earlier:
        message = f"`{name}` is read after the store to it on line {earlier.span.line}"
        remedy = "read it into a name before the store, or name the value that is stored"
        report.add(Code.READ_AFTER_STORE, read.span, message, remedy)
        return
    for store in stores:
        report.spend(len(read.subscripts) * (1 + len(read.loops)), read.span)
        if loop := _carrying_loop(read, store):
            message = (
                f"this read may see what an earlier iteration over `{loop.name}` stores on line "
                f"{store.span.line}"
            )
            remedy = "carry the value in a `var`, and store it after the loop"
            report.add(Code.READ_AFTER_STORE, read.span, message, remedy)
            return
        if index := _neighbour(read, store):
            message = (
                f"a race: another iteration over `{index.name}` stores to this element on line "
                f"{store.span.line}"
            )
            report.add(Code.READ_RACE, read.span, message, "store to a separate `out` or `tmp`")
            return


def _carrying_loop(read: Access, store: Access) -> Index | None:
    """A `for` around both, whose iterations may touch the same element."""
    same = read.subscripts == store.subscripts
    for loop in read.loops:
        if loop in store.loops and not (same and any(_advances(x, loop) for x in read.subscripts)):
            return loop
    return None


def _advances(subscript: Expr, loop: Index) -> bool:
    """Whether no two iterations of `loop` give the subscript the same value."""

    def varying(value: Form) -> set[Expr]:
        return {
            unknown
            for unknown in value.atoms
            if any(index.order >= loop.order or index.role == "axis" for index in unknown.free)
        }

    address = polynomial(subscript)
    others = varying(address) - {loop}
    if not others:
        return bool(address.slope(loop).constant)
    # One more index may walk a chunk, if each chunk ends before the next starts.
    inner = others.pop()
    if others or not isinstance(inner, Index) or address.slope(inner).constant != 1:
        return False
    start = address - polynomial(inner) + polynomial(inner.lo)
    stride = start.slope(loop)
    if varying(start) != {loop} or varying(stride):
        return False
    widths = [polynomial(end) - polynomial(inner.lo) for end in flatten("min", inner.hi)]
    gaps = [(step - width).constant for width in widths for step in (stride, -stride)]
    return any(gap is not None and gap >= 0 for gap in gaps)


def _neighbour(read: Access, store: Access) -> Index | None:
    """A parallel index at whose neighbouring value the store evidently hits what is read."""
    found = None
    for there, here in zip(read.subscripts, store.subscripts, strict=True):
        address = polynomial(here)
        distance = (polynomial(there) - address).constant
        if distance and not here.free:
            return None
        for index in ordered(here.free):
            step = address.slope(index).constant
            if distance and step and index.role == "parallel" and distance % step == 0:
                length = (polynomial(index.hi) - polynomial(index.lo)).constant
                if length is None or abs(distance // step) < length:
                    found = index
    return found
