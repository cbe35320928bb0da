"""Works out what stands for each argument, result, size and type of a called op, and checks it."""

from dataclasses import replace

from codegen.frontend import expressions, syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import ARGUMENT, Context
from codegen.frontend.matching import Given
from codegen.frontend.ranges import axes_of
from codegen.frontend.report import count
from codegen.frontend.settled import implies, is_same, spelled, with_numbers
from codegen.frontend.transplant import Transplant, leading_dims
from codegen.ir import build, options
from codegen.ir.algebra import expression, polynomial
from codegen.ir.maths import Expr, Tensor
from codegen.ir.op import Binding, Op, Scalar
from codegen.ir.types import TYPES, Type
from codegen.ir.walk import reads, stores

_TRUE = build.const(True)


def bind(
    given: Given, called: Op, op: Op, spec: syntax.Spec, context: Context
) -> Transplant | None:
    """`op` is the caller. The result lacks the callee's `tmp`s, and what the call leaves out."""
    errors, binder = context.report.errors, _Binder(given, called, op, context)
    passed = [x for x in (*called.inputs, *called.outputs) if x.name in given]
    if not all([binder.take(theirs) for theirs in passed]) or not binder.take_numbers():
        return None
    for theirs in passed:
        binder.check_type(theirs)
        binder.check_shape(theirs)
        if theirs.role == "out":
            binder.check_presence(theirs, spec)
    for type in called.types:
        binder.transplant.types.setdefault(type.name, TYPES[type.options[0]])
    return binder.transplant if context.report.errors == errors else None


class _Binder:
    """`theirs` is a tensor as the callee declares it, and `ours` the caller's in its place."""

    def __init__(self, given: Given, called: Op, op: Op, context: Context) -> None:
        self._given, self._called, self._op, self._context = given, called, op, context
        self.transplant = Transplant({})
        self._first: dict[str, Tensor] = {}  # that each of ours stands for
        self._leading: dict[Expr, tuple[Expr, ...]] = {}

    def _refuse(self, code: Code, theirs: Tensor, problem: str, remedy: str) -> None:
        message = f"`{theirs.name}` of `{self._called.name}` {problem}"
        self._context.report.add(code, self._given[theirs.name].span, message, remedy)

    def take(self, theirs: Tensor) -> bool:
        node, scope = self._given[theirs.name], self._context.globals
        if not isinstance(node, syntax.Name):
            remedy = "give a tensor's name; to pass a part or a value, store it in a `tmp` first"
            self._refuse(Code.WRONG_KIND, theirs, "is a whole tensor", remedy)
            return False
        if theirs.role == "out" and not scope.get(node.text):
            scope.unknown(node, scope.names("tensor"), "declare it as an `out` or a `tmp`")
            return False
        entry = scope.find(node, "tensor")
        if not (entry and isinstance(ours := entry.meaning, Tensor)):
            return False
        if fault := self._misfit(theirs, ours):
            self._refuse(fault[0], theirs, *fault[1:])
        self.transplant.tensors[theirs.name] = ours
        if theirs.sizes and ours.sizes:
            self.transplant.tensors.setdefault(theirs.sizes.name, ours.sizes)
        return not fault

    def _misfit(self, theirs: Tensor, ours: Tensor) -> tuple[Code, str, str] | None:
        rank, other = len(theirs.shape) - theirs.leading, self._first.setdefault(ours.name, theirs)
        if theirs.role == "out" and ours.role in ("in", "inout"):
            problem = f"is a result, and `{ours.name}` is an input"
            return Code.WRITE_TO_INPUT, problem, "give it an `out` or a `tmp`"
        if theirs.role == "inout" and ours.role == "in":
            problem = f"is updated, and `{ours.name}` is an input"
            return Code.WRITE_TO_INPUT, problem, f"declare `{ours.name}` as an `inout`"
        if other is not theirs and {other.role, theirs.role} != {"in"}:
            problem = f"must be apart from `{other.name}`, and `{ours.name}` stands for both"
            return Code.READS_OWN_OUTPUT, problem, "give one of them a `tmp` of its own"
        if bool(theirs.sizes) != bool(ours.sizes):
            kinds = "is a list of any shapes", "has one shape"
            mine, its = kinds if theirs.sizes else kinds[::-1]
            return Code.CALL_MISMATCH, f"{mine}, and `{ours.name}` {its}", "declare the two alike"
        if len(ours.shape) < rank or len(ours.shape) > rank and not theirs.leading:
            wanted = f"{'at least ' * theirs.leading}{count(rank, 'dimension')}"
            problem = f"has {wanted}, and `{ours.name}` has {len(ours.shape)}"
            return Code.CALL_MISMATCH, problem, self._as_declared(theirs)
        if len(ours.shape) < len(theirs.shape) and _is_stored_along_first(theirs, self._called):
            remedy = f"give `{ours.name}` a first dimension of 1"
            return Code.CALL_MISMATCH, "is stored along an axis of its leading dimensions", remedy
        searched = any(x.ids == theirs for kernel in self._called.kernels for x in kernel.positions)
        unlike = len(ours.shape) != len(theirs.shape) or ours.when and not theirs.when
        if searched and (ours.listed or unlike):
            remedy = (
                f"copy `{ours.name}` to a plain `tmp` of {count(len(theirs.shape), 'dimension')}"
            )
            return Code.BAD_POSITIONS, "is searched by `positions`, just as it is declared", remedy
        return None

    def _as_declared(self, theirs: Tensor) -> str:
        shape = "[" + "*" * theirs.leading + _shape(theirs.shape)[1:]
        return f"`{self._called.name}` declares `{theirs.name}: {theirs.type.name}{shape}`"

    def take_numbers(self) -> bool:
        """Each comes after all that its value or its default may use."""
        called, values, tensors = self._called, self.transplant.values, self.transplant.tensors
        values |= {const.name: with_numbers(const) for const in called.consts}
        for param in called.params:
            ours, passed = tensors.get(param.name), build.const(param.name in self._given)
            values[options.given(param.name).name] = ours and ours.when or passed
        values |= {x.size.name: _as(self._size(x), x.size) for x in called.bindings}
        for scalar in sorted(called.scalars, key=lambda x: x.symbol.kind != "option"):
            node = self._given.get(scalar.name)
            value = self._scalar(node, scalar) if node else self.transplant(scalar.default)
            if value is None:
                return False
            values[scalar.name] = value
        return True

    def _size(self, binding: Binding) -> Expr:
        """From the first tensor that is present, or else 0."""
        tensors = self.transplant.tensors
        sources = [x for x in (binding, *binding.others) if x.tensor.name in tensors]
        size: Expr = build.const(0)
        for source in reversed(sources):
            theirs, ours = source.tensor, tensors[source.tensor.name]
            leading = leading_dims(theirs, ours)
            seen = (build.chain("mul", leading, 1),) * theirs.leading + ours.shape[len(leading) :]
            extent = seen[source.dim]
            extent = expression(polynomial(extent) - source.offset) if source.offset else extent
            sure = not (theirs.when and ours.when) or extent is size
            size = extent if sure else build.apply("where", ours.when or _TRUE, extent, size)
        passed = {tensors[source.tensor.name].name for source in sources}
        for own in self._op.bindings:  # one of the caller's may be 0 in just those cases
            read_from = [x.tensor for x in (own, *own.others)]
            alike = (x.when and is_same(size, own.size, x.when) for x in read_from)
            if {x.name for x in read_from} == passed and all(alike):
                return own.size
        return size

    def _scalar(self, node: syntax.Expr, scalar: Scalar) -> Expr | None:
        context = self._context.at(ARGUMENT)
        if scalar.symbol.dtype in ("i32", "i64"):
            value = expressions.integer(node, context, f"`{scalar.name}`")
        else:
            value = expressions.value(node, context)
        settled = scalar.symbol.kind == "option" and options.needs_options(self._called)
        if value and settled and not value.sized:
            message = f"`{self._called.name}` is compiled for each value of `{scalar.name}`"
            remedy = "give it consts, sizes, bool arguments and `given`, and no other scalar"
            context.report.add(Code.NOT_AVAILABLE, node.span, message, remedy)
            return None
        return value and _as(value, scalar.symbol)

    def check_type(self, theirs: Tensor) -> None:
        """The first tensor of a generic type decides it."""
        ours, types = self.transplant.tensors[theirs.name], self.transplant.types
        type = TYPES[ours.type.options[0]] if len(ours.type.options) == 1 else ours.type
        wanted = types.get(theirs.type.name) if theirs.type.generic else None
        if wanted is None and theirs.type.generic and theirs.role == "out":
            wanted = TYPES[theirs.type.options[0]]
        if wanted is None and set(type.options) <= set(theirs.type.options):
            types |= {theirs.type.name: type} if theirs.type.generic else {}
        elif wanted != type:
            allowed = wanted.name if wanted else _options(theirs.type)
            found = type.name + f" = {_options(type)}" * type.generic
            problem = f"must be {allowed} here, and `{ours.name}` is {found}"
            remedy = "change its type, or convert it through a `tmp`"
            self._refuse(Code.CALL_MISMATCH, theirs, problem, remedy)

    def check_shape(self, theirs: Tensor) -> None:
        """Where the tensor is present."""
        ours, wanted = self.transplant.tensors[theirs.name], self.transplant(theirs.shape)
        if theirs.leading:
            leading = self._leading.setdefault(theirs.shape[0], leading_dims(theirs, ours))
            fits = is_same(build.chain("mul", leading, 1), wanted[0], ours.when)
            wanted = (*leading, *wanted[1:]) if fits else wanted
        pairs = zip(ours.shape, wanted, strict=False)
        if len(ours.shape) != len(wanted) or not all(is_same(*x, ours.when) for x in pairs):
            problem = f"must be {_shape(wanted)} here, and `{ours.name}` is {_shape(ours.shape)}"
            remedy = f"{self._as_declared(theirs)}; give equal sizes one name"
            self._refuse(Code.CALL_MISMATCH, theirs, problem, remedy)

    def check_presence(self, theirs: Tensor, spec: syntax.Spec) -> None:
        """A `tmp` that nothing else writes is absent where the result is."""
        ours = self.transplant.tensors[theirs.name]
        made, kept = self.transplant(theirs.when) or _TRUE, ours.when or _TRUE
        if not implies(made, kept) and any(theirs in reads(x) for x in self._called.kernels):
            problem = f"is read by its later kernels, and `{ours.name}` may be absent"
            self._refuse(Code.CALL_MISMATCH, theirs, problem, "give it a `tmp`, and copy that")
        elif implies(kept, made):
            return
        elif ours.role == "tmp" and _writers(ours.name, spec) == 1:
            ours = replace(ours, when=build.apply("and", ours.when, made) if ours.when else made)
            self.transplant.tensors[theirs.name] = ours
            self._context.globals.entries[ours.name].meaning = ours
        else:
            problem = f"may be absent where `{ours.name}` is not"
            remedy = f"declare `{ours.name}` with `when {spelled(made)}`"
            self._refuse(Code.CALL_MISMATCH, theirs, problem, remedy)


def _is_stored_along_first(tensor: Tensor, op: Op) -> bool:
    """Whether a store has an axis in its first subscript alone."""
    found = (x.subscripts for kernel in op.kernels for x in stores(kernel) if x.tensor == tensor)
    return any(set(axes_of(first)) - set(axes_of(*rest)) for first, *rest in found)


def _writers(name: str, spec: syntax.Spec) -> int:
    body = (x for kernel in spec.all(syntax.Kernel) for x in syntax.statements(kernel.body))
    targets = [x.target.name for x in body if isinstance(x, syntax.Store)]
    targets += [result for call in spec.all(syntax.OpCall) for result in call.results]
    return sum(target.text == name for target in targets)


def _options(type: Type) -> str:
    return " | ".join(type.options)


def _shape(shape: tuple[Expr, ...]) -> str:
    return f"[{', '.join(map(spelled, shape))}]"


def _as(value: Expr, symbol: Expr) -> Expr:
    """An integer argument is exact to 64 bits, whatever its declared type."""
    if (value.dtype, symbol.dtype) == ("i64", "i32"):
        return build.whole_number(value)
    return build.convert(value, symbol.dtype)
