"""The calls that an op refuses, because its integers could not be exact."""

import math
from collections import Counter
from collections.abc import Iterator

from codegen.ir.algebra import Form
from codegen.ir.build import apply, chain, known
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Apply, Cast, Expr, Kernel, Over, Rank
from codegen.ir.op import Op, Require
from codegen.ir.ranges import MARGIN, Width, count, is_data, largest, may_wrap, range_of, results
from codegen.ir.types import Type
from codegen.ir.walk import nodes, roots, stores


def limits(op: Op) -> Iterator[Require]:
    """Conditions on sizes and scalar arguments, which every back end and the reference check."""
    inside = [node for kernel in op.kernels for node in nodes(*roots(kernel))]
    computed = [
        form for kernel in op.kernels for node in _exact(kernel) for form in _computed(node)
    ]
    ranked = [form for node in inside if isinstance(node, Rank) for form in _ranked(node)]
    counts = (chain("mul", p.ids.shape, 1) for kernel in op.kernels for p in kernel.positions)
    for forms, most, text in (
        (computed, 2**63 - 1, "its arithmetic on sizes, indices and scalars to fit in 64 bits"),
        (ranked, 2**31 - 1, "the integers that it ranks, and their count, to fit in 32 bits"),
        ([range_of(n).up for n in counts], 2**31 - MARGIN, "under 2**31 - 2**20 `positions`"),
    ):
        condition = apply("le", largest(forms), most)
        if not evaluate(condition):
            yield Require(condition, text)


def _exact(kernel: Kernel) -> Iterator[Expr]:
    """The values that must not wrap. A hash may, since only its low bits are kept."""
    kept = dict.fromkeys(_used_whole(kernel), math.inf)
    for store in stores(kernel):
        kept[store.value] = max(kept.get(store.value, 0), _bits(store.tensor.type))
    for node in reversed(list(nodes(*roots(kernel)))):
        for operand in node.operands:
            kept[operand] = max(kept.get(operand, 0), _needed(node, kept[node]))
    for node in nodes(*roots(kernel)):
        is_number = all(index.role == "for" for index in node.free)  # Python's, which cannot wrap
        if not is_data(node) and (is_number or kept[node] >= 64):
            yield node


def _used_whole(kernel: Kernel) -> list[Expr]:
    """What a kernel evaluates, besides the values that it stores."""
    others = Counter(roots(kernel)) - Counter(store.value for store in stores(kernel))
    return list(others)


def _bits(type: Type) -> float:
    return math.inf if type.compute in ("f32", "bool") else 8 * max(x.bytes for x in type.stored)


def _needed(node: Expr, bits: float) -> float:
    """How many low bits of its operands decide so many of a value."""
    match node:
        case Cast(type=type):
            return min(bits, _bits(type)) if type.compute in ("i32", "i64") else math.inf
        case Apply(dtype="i32" | "i64", op="add" | "sub" | "mul" | "neg" | "pow" | "where"):
            return bits
        case Apply(op="bit_and", args=args) if masks := [x for x in map(known, args) if x]:
            return min(bits, int(masks[0]).bit_length()) if masks[0] > 0 else bits
        case Apply(op="bit_and" | "bit_or" | "bit_xor" | "invert"):
            return bits
        case Apply(op="shift_left", args=(_, count)):
            return max(min(bits, 64) - (known(count) or 0), 6)  # the count itself has 6
        case Apply(op="shift_right", args=(a, count)) if may_wrap(a) and known(count):
            return bits + (known(count) or 0)
        case Apply(dtype="i32" | "i64", op="mod" | "floordiv" as op, args=(a, b)) if may_wrap(a):
            if (divisor := int(known(b) or 0)) > 0 and divisor.bit_count() == 1:
                return divisor.bit_length() - 1 + (0 if op == "mod" else bits)
    return math.inf


def _computed(node: Expr) -> Iterator[Form]:
    found = list(results(node)) if isinstance(node, Apply) else []
    found += [range_of(node)] if isinstance(node, Over) and node.dtype != "f32" else []
    return (end for x in found if x.width is not Width.SMALL for end in (x.down, x.up))


def _ranked(node: Rank) -> Iterator[Form]:
    """A key has 32 bits for the value and 31 for its position."""
    body = node.body
    if not is_data(node.axis):
        yield count(node.axis)
    if body.dtype != "f32" and not is_data(body):
        yield range_of(body).size
