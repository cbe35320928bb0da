"""When a call may stand in for the maths that it matched: sizes, types and rounding."""

from collections.abc import Iterator, Mapping
from itertools import islice, product

from codegen.ir.build import apply, chain
from codegen.ir.demand import demands, launched
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Expr, Load, Rank, Tensor, TypeIs
from codegen.ir.op import Op, Require
from codegen.ir.types import STORED, Type
from codegen.ir.walk import expressions, find, nodes, rewriter, roots, statements, stores
from codegen.library.normal import to_expr
from codegen.library.patterns import result_of
from codegen.library.search import Found
from codegen.library.wording import show

_MOST_TYPE_CASES = 256


class Refused(Exception):
    """The maths matches, but the call must not be used. The message says why."""


def symbols(found: Found) -> dict[Expr, Expr]:
    """The pattern's sizes and scalars, in terms of the spec's."""
    return {atom.data: to_expr(value) for atom, value in found.solution.symbols.items()}


def result_type(found: Found) -> Type:
    """The type that the call returns, as one of the spec's."""
    wanted, views = result_of(found.form).tensor.type, found.solution.tensors
    alike = (views[t.name] for t in found.form.inputs if t.type == wanted and t.name in views)
    return next(alike).tensor.type if wanted.generic else wanted


def conditions(op: Op, found: Found) -> list[Require]:
    """What is left to check at the call. Raises Refused if it can never hold."""
    for name, view in found.solution.tensors.items():
        if name in found.pattern.prepared and view.tensor.role != "in":
            raise Refused(f"`{view.tensor.name}` must be an `in`, to be laid out ahead of the call")
        if name not in found.pattern.prepared and view.tensor.listed:
            raise Refused(f"`{view.tensor.name}` may be a list, where it takes one tensor")
        if view.tensor.is_sizes:
            raise Refused(f"`{view.tensor.name}` holds the sizes of a list")
        if name in found.pattern.prepared and (
            view.tensor.when or view.tensor.leading or view.tensor.sizes
        ):
            raise Refused(f"`{view.tensor.name}` needs one shape, to be laid out ahead of the call")
    rewrite = rewriter(given=symbols(found))
    wanted = [Require(rewrite(x.condition), x.text) for x in found.form.requires]
    wanted += [
        Require(apply("ge", to_expr(x), 0), f"{show(x)} >= 0") for x in found.reading.notes.assumed
    ]
    used = [view.tensor for view in found.solution.tensors.values()]
    wanted += [Require(x.when, f"`{x.name}` to be present") for x in used if x.when]
    demanded = demands(op)
    if tests := [
        *launched(found.kernel, demanded),
        *(x for t in used for x in demanded.get(t, ())),
    ]:
        wanted.append(Require(chain("and", tests, True), "its result to be wanted"))
    wanted.append(_types(op, found))
    for require in wanted:
        if evaluate(require.condition) is False and not find(TypeIs, require.condition):
            raise Refused(f"it needs {require.text}")
    return [x for x in wanted if evaluate(x.condition) is None or find(TypeIs, x.condition)]


def _types(op: Op, found: Found) -> Require:
    names = [type.name for type in op.types]
    choices = list(islice(product(*(type.options for type in op.types)), _MOST_TYPE_CASES + 1))
    reached = list(_reached(op, found))
    cases = [dict(zip(names, options, strict=True)) for options in choices]
    problems = [next(_type_problems(op, found, case, reached), None) for case in cases]
    if all(problems):
        raise Refused(problems[0])
    if not any(problems) and len(cases) <= _MOST_TYPE_CASES:
        return Require(chain("and", [], True), "")
    good = [case for case, problem in zip(cases, problems, strict=True) if not problem]
    tests = (chain("and", (TypeIs("bool", t, c[t.name]) for t in op.types), True) for c in good)
    text = " or ".join(" and ".join(f"{k} == {v}" for k, v in case.items()) for case in good)
    return Require(chain("or", tests, False), text)


def _type_problems(
    op: Op, found: Found, case: Mapping[str, str], reached: list[tuple[Tensor, set[Tensor]]]
) -> Iterator[str]:
    chosen: dict[str, str] = {}
    for wanted in (t for t in found.form.inputs if t.name in found.solution.tensors):
        tensor = found.solution.tensors[wanted.name].tensor
        given = tensor.type.resolve(case)
        options = (chosen[wanted.type.name],) if wanted.type.name in chosen else wanted.type.options
        if given not in options:
            yield f"`{tensor.name}` is {given}, where it takes {' or '.join(options)}"
        chosen[wanted.type.name] = given
    result, notes = result_type(found).resolve(case), found.reading.notes
    for type in notes.roundings:
        if _bits(type.resolve(case)) < _bits(result):
            yield f"the spec rounds to {type.resolve(case)}, which a call in {result} would not"
    lines = set().union(*notes.precisions.values())
    for line in op.precisions:
        if line.name in lines and line.modes[0] == "ieee" and result != "f32":
            yield f"`precision {line.name} = ieee` forbids it to multiply in {result}"
    finer: set[Tensor] = set()
    for tensor, through in reached:
        if _bits(tensor.type.resolve(case)) > _bits(result) and (not through or through & finer):
            finer.add(tensor)
            if tensor.role != "tmp":
                yield f"it rounds to {result}, and `{tensor.name}` is {tensor.type.resolve(case)}"


def _bits(type: str) -> int:
    """Of the significand. An integer counts as finer than any float."""
    return STORED[type].significand or 64


def _reached(op: Op, found: Found) -> Iterator[tuple[Tensor, set[Tensor]]]:
    """The tensors that the value flows into, each with those that it comes through, if any."""
    touched: set[Tensor] = set()
    for kernel in op.kernels[op.kernels.index(found.kernel) :]:
        sources = {x for x in find(Load, *roots(kernel)) if x.tensor in touched}
        direct = {found.reading.node} if kernel is found.kernel else set()
        # What a loop carries is taken to reach all of the kernel's stores and ranks.
        carried = [
            x for s in statements(kernel.body) if hasattr(s, "carries") for x in expressions(s)
        ]
        for rank in find(Rank, *roots(kernel)):
            if rank.op == "argtop" and (sources | direct).intersection(nodes(rank.body, *carried)):
                raise Refused(f"its rounding could change the `argtop` in kernel `{kernel.name}`")
        for store in stores(kernel):
            used = set(nodes(*expressions(store), *carried))
            if used & (sources | direct):
                touched.add(store.tensor)
                yield store.tensor, {load.tensor for load in sources & used}
