"""What a name means, in Markdown."""

from collections.abc import Sequence
from pathlib import Path

from codegen.editor import products
from codegen.editor.names import Declared, Mention
from codegen.editor.project import Checked, Project
from codegen.frontend.builtins import usage
from codegen.frontend.report import count, listing
from codegen.frontend.scope import Entry
from codegen.ir.maths import Expr, Index, Reduce, Symbol, Tensor
from codegen.ir.operators import AXIS_FUNCTIONS, FUNCTIONS
from codegen.ir.walk import ordered
from codegen.report.maths import expression


def hover(project: Project, path: Path, mention: Mention) -> str:
    checked = project.edited({path: project.source(path).closed}).checked(path)
    here = checked.meanings.get(mention.node.span, [])
    if not mention.targets:
        return _builtin(mention, here, checked)
    target = mention.targets[0]
    line = project.source(target.path).lines[target.span.line - 1].strip().removesuffix("{")
    if target.path != path or target.kind in ("def", "type", "parameter"):
        facts = f" of {target.path.name}" * (target.path != path)
    else:
        facts = _facts(target, [*checked.meanings.get(target.span, []), *here])
    return f"{_code(line)}{target.kind} `{target.name}`{facts}"


def signature(name: str) -> str:
    """How a builtin is called. It is empty for any other name."""
    if name in AXIS_FUNCTIONS:
        return usage(name)
    return f"{name}({', '.join('abcdef'[: FUNCTIONS[name].arity])})" if name in FUNCTIONS else ""


def _code(text: str) -> str:
    return f"```kdsl\n{text.strip()}\n```\n"


def _builtin(mention: Mention, meanings: Sequence[object], checked: Checked) -> str:
    if not (form := signature(mention.node.text)):
        return ""
    values = [x for x in meanings if isinstance(x, Expr)]
    parts = [_code(form) + (_value(values[-1]) if values else "")]
    if mention.node.text == "sum":
        sums = frozenset(x for x in values if isinstance(x, Reduce))
        parts.append(products.describe(checked, sums, mention.axes))
    return "\n\n".join(parts)


def _facts(target: Declared, meanings: Sequence[object]) -> str:
    """The last of the meanings is the one at the cursor: a var's changes along the kernel."""
    last = meanings[-1] if meanings else None
    match last.meaning if isinstance(last, Entry) else last:
        case Tensor(type=type, shape=shape):
            options = f", where `{type.name}` is {' | '.join(type.options)}" * type.generic
            return f": {type.name}, with {count(len(shape), 'dimension')}{options}"
        case Index() as index if target.kind in ("index", "axis"):
            return f": {index.dtype}, over `{expression(index.lo)} .. {expression(index.hi)}`"
        case Symbol(kind="const") as const if target.kind == "const":
            return f": {const.dtype}, equal to {const.value}"
        case Symbol(kind=kind) if target.kind == "size":
            return ": dynamic" if kind == "dynamic" else ": kernels are compiled for each value"
        case Expr() as value:
            return f": {_value(value)}"
    return ""


def _value(value: Expr) -> str:
    axes = [x.name for x in ordered(value.free) if x.role == "axis"]
    indices = [x.name for x in ordered(value.free) if x.role != "axis"]
    along = f" along {listing(axes, 'and')}" if axes else ", along no axis"
    return value.dtype + along + (f", for each {listing(indices, 'and')}" if indices else "")
