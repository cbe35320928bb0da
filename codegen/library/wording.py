"""Terms as a spec would write them, for the reasons that a match is refused."""

from codegen.ir.maths import Apply, Cast, Const, Expr, Over, State, Symbol
from codegen.library.terms import Term

_SIGNS = {"floordiv": "//", "mod": "%", "pow": "**", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def operator_of(atom: Term) -> str:
    """The word or sign that an atom is written with."""
    match atom.data if atom.kind == "other" else None:
        case Cast(type=type):
            return f"{type.name}()"
        case Over(op=op):
            return op
        case State():
            return "var"
    return "/" if atom.kind == "reciprocal" else _SIGNS.get(atom.kind, atom.kind)


def show(term: Term, depth: int = 3) -> str:
    """Atoms deeper than `depth` are left out."""
    match term.kind:
        case "add":
            products = sorted(term.args, key=lambda mul: not mul.args)
            return " + ".join(show(mul, depth) for mul in products).replace("+ -", "- ") or "0"
        case "mul":
            return _product(term, depth)
        case "var":
            return str(term.data.name)
        case "host":
            return _host(term.data)
    args = [show(arg, depth - 1) if depth > 1 or arg.on_host else _brief(arg) for arg in term.args]
    if term.kind == "load":
        return f"{term.data[0].name}[{', '.join(args) or 0}]"
    if term.bound:
        return f"{term.kind}({show(term.bound)}: {args[1]})"
    if term.kind in _SIGNS:
        return f"({args[0]} {_SIGNS[term.kind]} {args[1]})"
    if term.kind == "other":
        return f"{operator_of(term).removesuffix('()')}(...)"
    return f"{'1 / ' if term.kind == 'reciprocal' else term.kind}({', '.join(args)})"


def _product(mul: Term, depth: int) -> str:
    factors = [show(x, depth) for x in mul.args if x.kind != "reciprocal"]
    factors = [f"{abs(mul.data):g}"] * (abs(mul.data) != 1 or not factors) + factors
    divisors = [x.args[0] for x in mul.args if x.kind == "reciprocal"]
    below = [show(x, depth) if x.alone else f"({show(x, depth)})" for x in divisors]
    return ("-" if mul.data < 0 else "") + " / ".join([" * ".join(factors), *below])


def _brief(value: Term) -> str:
    return show(value) if value.alone and value.alone.kind == "var" else "..."


def _host(node: Expr) -> str:
    match node:
        case Symbol(name=name):
            return name
        case Const(value=value):
            return f"{value:g}"
        case Cast(value=inner):
            return _host(inner)
        case Apply(op=op, args=(Symbol() | Cast() as a, Const() as b)) if op in _SIGNS:
            return f"{_host(a)} {_SIGNS[op]} {_host(b)}"
    return f"{getattr(node, 'op', '')}(...)"
