"""Simplifies and compares the expressions that a call settles: shapes and conditions."""

from itertools import product

from codegen.ir import build
from codegen.ir.algebra import polynomial
from codegen.ir.bounds import at_most
from codegen.ir.maths import Apply, Cast, Const, Expr, Symbol
from codegen.ir.operators import OPERATORS
from codegen.ir.walk import flatten, nodes, rewriter

_MOST_TESTS = 8  # in the conditions whose every case is tried


def folded(node: Expr) -> Expr:
    """What its literal operands decide, in the same type."""
    match node:
        case Apply(op="where", args=(test, a, b)) if isinstance(test, Const) or a is b:
            return a if build.known(test) else b
        case Apply(op="and" | "or" as op, args=(a, b)) if Const in (type(a), type(b)):
            literal, other = (a, b) if isinstance(a, Const) else (b, a)
            return other if build.known(literal) == (op == "and") else literal
        case Apply(op=op, args=args) if op != "same" and all(isinstance(x, Const) for x in args):
            made = build.apply(op, *args)
        case Cast(type=to, value=Const() as value) if value.dtype != node.dtype:
            made = build.cast(to, value)
        case _:
            return node
    return made if isinstance(made, Const) and made.dtype == node.dtype else node


def with_numbers(node: Expr, assumed: dict[Expr, bool] | None = None) -> Expr:
    """With its consts put in, and the values that some conditions are assumed to have."""

    def put_in(node: Expr) -> Expr:
        number = build.known(node)
        return folded(node) if number is None else Const(node.dtype, number)

    return rewriter(put_in, {test: build.const(x) for test, x in (assumed or {}).items()})(node)


def is_same(a: Expr, b: Expr, when: Expr | None = None) -> bool:
    """Whether two sizes are sure to be equal, wherever a condition holds."""
    assumed = dict.fromkeys([when, *flatten("and", when)] if when else [], True)
    a, b = with_numbers(a, assumed), with_numbers(b, assumed)
    return polynomial(a) == polynomial(b) or at_most(a, b) and at_most(b, a)


def implies(a: Expr, b: Expr) -> bool:
    """Whether `b` is sure to hold where `a` does, by `and`, `or` and `not` alone."""

    def is_logic(node: Expr) -> bool:
        return isinstance(node, Apply) and OPERATORS[node.op].typing == "logic"

    a, b = with_numbers(a), with_numbers(b)
    tests = [x for x in nodes(a, b, enter=is_logic) if not (is_logic(x) or isinstance(x, Const))]
    if len(tests) > _MOST_TESTS:
        return b is build.const(True) or set(flatten("and", b)) <= set(flatten("and", a))
    cases = (dict(zip(tests, x, strict=True)) for x in product((False, True), repeat=len(tests)))
    holds = build.apply("or", build.apply("not", a), b)
    return all(build.known(with_numbers(holds, case)) for case in cases)


def spelled(node: Expr, inner: bool = False) -> str:
    """For a message."""
    if isinstance(node, Const | Symbol):
        return node.name if isinstance(node, Symbol) else str(node.value).lower()
    if not isinstance(node, Apply):
        return spelled(node.operands[0], inner)
    if (sign := OPERATORS[node.op].symbol) is None:
        return f"{node.op}({', '.join(map(spelled, node.args))})"
    *first, last = (spelled(arg, inner=True) for arg in node.args)
    text = " ".join([*first, sign, last])
    return f"({text})" if inner else text
