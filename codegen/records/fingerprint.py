"""The fingerprint of an op, as version 1 of the record format defines it.

Records store it, so the text that is hashed is frozen. This module therefore has its own
traversal, spelling and notion of equal nodes, and uses none of the IR's. When the IR changes,
change how these functions read it, never what they write; a new kind of node gets a new case.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from codegen.ir import maths
from codegen.ir.maths import Expr, For, Kernel, Statement, Store
from codegen.ir.op import Op


class _Form(NamedTuple):
    word: str
    operands: tuple[Expr, ...] = ()
    detail: object = None  # tells apart nodes that are spelled alike, and is not written


def fingerprint(op: Op) -> str:
    """Changes with the maths, the types and the consts; not with comments, tiles or schedules."""
    lines = [f"{type.name} {tuple(type.options)}" for type in op.types]
    lines += [line for kernel in op.kernels for line in _lines(kernel)]
    lines += [line for tensor in op.tensors for line in _presence(tensor)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _presence(tensor: maths.Tensor) -> Iterator[str]:
    """Nothing for a tensor that version 1 could declare."""
    if tensor.leading:
        yield f"{tensor.name} leading"
    if tensor.sizes:
        yield f"{tensor.name} of sizes {tensor.sizes.name}"
    numbers, nodes = _number([tensor.when] if tensor.when else [])
    for form in nodes:
        yield f"{tensor.name} when {form.word} {[numbers[x] for x in form.operands]}"


def _lines(kernel: Kernel) -> Iterator[str]:
    effects = list(_effects(kernel.body))
    forms = [_effect(statement) for statement in effects]
    roots = [*kernel.parallel, *(positions.value for positions in kernel.positions)]
    roots += [operand for form in forms for operand in form.operands]
    roots += [size for store in effects if isinstance(store, Store) for size in store.tensor.shape]
    numbers, nodes = _number(roots)
    yield kernel.name
    yield from (f"positions {positions.ids.name}" for positions in kernel.positions)
    for form in (*nodes, *forms):
        yield f"{form.word} {[numbers[operand] for operand in form.operands]}"


def _effects(body: Iterable[Statement]) -> Iterator[Store | For]:
    for statement in body:
        if isinstance(statement, Store | For):
            yield statement
        if isinstance(statement, For):
            yield from _effects(statement.body)


def _effect(statement: Store | For) -> _Form:
    if isinstance(statement, For):
        carried = [x for c in statement.carries for x in (c.state, c.first, c.update)]
        return _Form("for", (statement.index, *carried))
    tensor, when = statement.tensor, [statement.when] if statement.when else []
    word = f"{tensor.name} {tensor.type.name} {statement.add}"
    return _Form(word, (*statement.subscripts, statement.value, *when))


def _number(roots: list[Expr]) -> tuple[dict[Expr, int], list[_Form]]:
    """The number of each node, depth first and operands first, and the form of each number."""
    numbers: dict[Expr, int] = {}
    distinct: dict[object, int] = {}
    forms: list[_Form] = []
    stack = roots[::-1]
    while stack:
        if (node := stack.pop()) in numbers:
            continue
        form = _form(node)
        if waiting := [operand for operand in form.operands if operand not in numbers]:
            stack += [node, *reversed(waiting)]
            continue
        operands = tuple(numbers[operand] for operand in form.operands)
        if isinstance(node, maths.Cast) and node.type.name == node.value.dtype:
            numbers[node] = operands[0]  # version 1 has no node for `i32` of an i32
            continue
        key = (type(node), node.dtype, form.word, form.detail, operands)
        numbers[node] = distinct.setdefault(key, len(forms))
        if numbers[node] == len(forms):
            forms.append(form)
    return numbers, forms


def _form(node: Expr) -> _Form:
    match node:
        case maths.Const():
            return _Form(str(node.value))
        case maths.Symbol():
            return _Form(f"{node.name} {node.value}")
        case maths.Index():
            return _Form(f"{node.role} {node.name}", (node.lo, node.hi), node.order)
        case maths.Load():
            return _Form(f"{node.tensor.name} {node.tensor.type.name}", node.subscripts)
        case maths.Apply():
            return _Form(node.op, node.args)
        case maths.Cast():
            return _Form(node.type.name, (node.value,))
        case maths.Reduce():
            return _Form(node.op, (node.axis, node.body), node.precision)
        case maths.LinearScan():
            return _Form(node.op, (node.axis, node.body, node.factor))
        case maths.Solve():
            return _Form(node.op, (node.axis, node.body, node.row), node.precision)
        case maths.Quantile():
            return _Form(node.op, (node.axis, node.body, node.weight, node.mass))
        case maths.At():
            return _Form(node.op, (node.axis, node.body, node.place))
        case maths.Scan() | maths.Row():
            return _Form(node.op, (node.axis, node.body))
        case maths.Rank():
            return _Form(node.op, (node.axis, node.body, node.rank))
        case maths.State():
            return _Form(node.name, (node.loop, *node.along), node.final)
    raise AssertionError(f"a fingerprint has no spelling for {type(node).__name__}")
