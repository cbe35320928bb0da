"""Names the sizes, types and choices that a kernel uses, and remembers which it did use."""

from collections.abc import Mapping

from codegen.emit.code import Code, fill, number
from codegen.emit.host import Host
from codegen.emit.names import Names
from codegen.ir.bounds import at_most, below, positive_sizes
from codegen.ir.build import apply
from codegen.ir.derived import Setting
from codegen.ir.maths import Apply, Cast, Const, Expr, Symbol
from codegen.ir.operators import UNSIGNED
from codegen.ir.types import Type
from codegen.ir.walk import find
from codegen.plan.precision import Mode
from codegen.planner import KernelPlan, Plan

_ORDER = ("scalar", "dynamic", "const", "size", "option", "config")


class Symbols(Host):
    """`names` is the op's scope, and `shared` the split counts, which several kernels read."""

    def __init__(
        self, plan: Plan, kernel: KernelPlan, names: Names, shared: Mapping[Setting, str]
    ) -> None:
        super().__init__(names)
        self.scope = names.child()
        self.tensors = [*plan.op.tensors, *kernel.copies.values()]
        self.tensors += dict.fromkeys(x.check.report for x in plan.checks)
        wide = [k.wide for k in plan.kernels if k.wide and any(kernel is x for x in k.wide.kernels)]
        self.tensors += (tensor for form in wide for tensor in form.tensors)
        self.in_sequence = len(plan.kernels) > 1 or bool(wide)
        self._positive = positive_sizes(counter.index for counter in kernel.program.grid)
        self.uses_fp8 = may_use_fp8(plan)
        self.configs: dict[Setting, str] = dict(shared)
        self.symbols: dict[Symbol, str] = {}
        self.types: dict[Type, str] = {}
        self.derived: dict[Expr, str] = {}
        self.modes: dict[Mode, str] = {}
        self.evens: dict[Expr, str] = {}  # conditions on sizes that are compiled in
        self.extras: dict[str, str] = {}  # INDEX, FP8 and the like, by their usual name
        op = plan.op
        self._declared = [x.name for xs in (op.params, op.consts, op.sizes, op.options) for x in xs]

    def config(self, symbol: Setting) -> str:
        if symbol not in self.configs:
            self.configs[symbol] = self.scope.fresh(constant_name(symbol))
        return self.configs[symbol]

    def code(self, node: Expr) -> Code:
        """An expression as the launcher evaluates it."""
        return Code(self.config(node)) if isinstance(node, Setting) else super().code(node)

    def symbol(self, symbol: Symbol) -> str:
        return self.symbols.setdefault(symbol, self.code(symbol).text)

    def in_kernel(self, node: Expr, forms: Mapping[str, str]) -> Code:
        """A size in the kernel's own spelling. The launcher works out any that is not simple,
        and that no config changes."""
        match node:
            case Const(value=value):
                return number(value)
            case Symbol():
                return Code(self.symbol(node))
            case Cast(value=value, dtype="i64") if find(Setting, value):
                return self.in_kernel(value, forms)
            case Apply(op=op, args=args) if (node.dtype == "i32" or find(Setting, node)) and (
                op in ("add", "sub", "mul")
                or (op in UNSIGNED and at_most(0, args[0]) and self._is_positive(args[1]))
            ):
                return fill(forms[UNSIGNED.get(op, op)], *(self.in_kernel(x, forms) for x in args))
            case Apply(op="min" | "max" as op, args=args) if find(Setting, node):
                return fill(forms[op], *(self.in_kernel(x, forms) for x in args))
        if node not in self.derived:
            self.derived[node] = self.scope.fresh("bound")
        return Code(self.derived[node])

    def _is_positive(self, size: Expr) -> bool:
        return size in self._positive or below(0, size)

    def type(self, type: Type) -> str:
        return self.types.setdefault(type, self.names[type.name]) if type.generic else self.fp8()

    def mode(self, mode: Mode) -> str:
        if mode not in self.modes:
            suffix = f"_{mode.precision}" if mode.precision not in (None, "dot") else ""
            self.modes[mode] = self.scope.fresh(f"DOT{suffix}".upper())
        return self.modes[mode]

    def even(self, size: Expr, tile: Expr) -> str:
        return self.flag(apply("eq", apply("mod", size, tile), 0), "EVEN")

    def flag(self, test: Expr, hint: str) -> str:
        if test not in self.evens:
            self.evens[test] = self.scope.fresh(hint)
        return self.evens[test]

    def extra(self, name: str) -> str:
        if name not in self.extras:
            self.extras[name] = self.scope.fresh(name)
        return self.extras[name]

    def index(self) -> str:
        return self.extra("INDEX")

    def fp8(self) -> str:
        return self.extra("FP8")

    def ordered(self, *kinds: str) -> list[str]:
        def place(symbol: Symbol) -> tuple[int, int, str]:
            declared = self._declared.index(symbol.name) if symbol.kind != "config" else 0
            return _ORDER.index(symbol.kind), declared, symbol.name

        return [self.symbols[s] for s in sorted(self.symbols, key=place) if s.kind in kinds]

    def integers(self) -> list[str]:
        """The sizes and the i32 arguments that the kernel has used."""
        used = {name for symbol, name in self.symbols.items() if symbol.dtype == "i32"}
        names = self.ordered("scalar", "dynamic", "size")
        return [*(name for name in names if name in used), *self.derived.values()]

    def parameters(self) -> tuple[list[str], list[str]]:
        """The names of the parameters that may vary between launches, and of those compiled in."""
        fixed = [
            *self.ordered("const", "size", "option", "config"),
            *self.types.values(),
            *self.modes.values(),
            *self.evens.values(),
        ]
        runtime = [*self.ordered("scalar", "dynamic"), *self.derived.values()]
        return runtime, fixed + sorted(self.extras.values())


def constant_name(setting: Setting) -> str:
    knob = setting.knob
    words = ["block" if knob.kind == "tile" else knob.kind, knob.subject]
    return "_".join(filter(None, [*words, str(knob.namesake) * (knob.namesake > 1)])).upper()


def reachable_modes(plan: Plan) -> set[str]:
    """Every mode that some call may multiply in, whatever its types, config and GPU."""
    found: set[str] = set()
    for kernel in (*plan.every_form, *(x.planned for x in plan.checks)):
        for mode in kernel.modes.values():
            found |= {default for _, default in mode.defaults}
            found |= set(kernel.precisions.get(mode.precision or "", ()))
    return found | ({"bf16x3"} if "tf32" in found else set())


def may_use_fp8(plan: Plan) -> bool:
    return "fp8" in reachable_modes(plan)
