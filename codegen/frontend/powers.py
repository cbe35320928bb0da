"""Warns where `**` takes integers through f32, and the result is used as an integer again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from codegen.diagnostics import Span
from codegen.frontend.codes import Code
from codegen.frontend.report import Report
from codegen.ir.maths import Apply, Cast, Const, Expr, For, Kernel, Over, Rank, State
from codegen.ir.operators import OPERATORS
from codegen.ir.walk import nodes, roots, statements, stores

_INTEGERS = ("i32", "i64")
_REMEDY = (
    "f32 holds integers only up to 2 ** 24: read the powers from an integer tensor, or make the "
    "exponent a const from 0 to 63; if a float is meant, write the base as one"
)


def check_powers(kernel: Kernel, powers: Mapping[Expr, Span], report: Report) -> None:
    """`powers` holds the float powers of two integers, and where each is written."""
    if not powers:
        return
    floats = [node for node in nodes(*roots(kernel)) if node.dtype == "f32"]
    parts = _parts(kernel, [node for node in floats if node not in powers])
    users: dict[Expr, list[Expr]] = defaultdict(list)
    for node, operands in parts.items():
        for operand in operands:
            users[operand].append(node)
    fractions = _closure((x for x in floats if x not in parts and x not in powers), users)
    used = [x for group in _integer_uses(kernel) if fractions.isdisjoint(group) for x in group]
    for node in _closure(used, parts) & powers.keys():
        message = "this power is a float, so an integer passes through f32 and may lose digits"
        report.add(Code.FLOAT_POWER, powers[node], message, _REMEDY)


def _parts(kernel: Kernel, floats: list[Expr]) -> dict[Expr, tuple[Expr, ...]]:
    """For each float that is a whole number if certain other floats are, those others."""
    loops = [statement for statement in statements(kernel.body) if isinstance(statement, For)]
    carried = {
        (c.state.name, loop.index): (c.first, c.update) for loop in loops for c in loop.carries
    }
    parts: dict[Expr, tuple[Expr, ...]] = {}
    for node in floats:
        match node:
            case Const() if float(node.value).is_integer():
                parts[node] = ()
            case Cast() if node.value.dtype != "f32":
                parts[node] = ()
            case Apply() if OPERATORS[node.op].typing in ("number", "select"):
                parts[node] = tuple(arg for arg in node.args if arg.dtype == "f32")
            case Over(op="sum" | "max" | "min" | "cumsum") | Rank() if node.body.dtype == "f32":
                parts[node] = (node.body,)
            case Over(op="at"):
                parts[node] = (node.body,)
            case State() if (node.name, node.loop) in carried:
                parts[node] = carried[node.name, node.loop]
    return parts


def _integer_uses(kernel: Kernel) -> Iterator[tuple[Expr, ...]]:
    """The operands of each operation that needs every digit, if they are all whole numbers."""
    yield from ((s.value,) for s in stores(kernel) if s.tensor.type.compute in _INTEGERS)
    for node in nodes(*roots(kernel)):
        if isinstance(node, Cast) and node.dtype in _INTEGERS:
            yield (node.value,)
        elif isinstance(node, Apply) and node.op in ("floordiv", "mod", "cdiv", "eq", "ne"):
            yield node.args


def _closure(seeds: Iterable[Expr], edges: Mapping[Expr, Iterable[Expr]]) -> set[Expr]:
    found = set(stack := list(seeds))
    while stack:
        fresh = set(edges.get(stack.pop(), ())) - found
        found |= fresh
        stack += fresh
    return found
