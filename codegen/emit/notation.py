"""Prints values of the Math IR in the notation of specs."""

from collections.abc import Iterable

from codegen.emit.code import Code, Level, applied, fill, number
from codegen.ir import maths
from codegen.ir.codes import Fused, Unpacked
from codegen.ir.derived import Coarse, Repeated
from codegen.ir.maths import Expr, Index, Kernel, Let
from codegen.ir.walk import nodes, statements

_LONG = 160


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


class Printer:
    """Prints each node once, however many paths lead to it."""

    def __init__(self) -> None:
        self._done: dict[Expr, Code] = {}

    def code(self, root: Expr) -> Code:
        for node in nodes(root, enter=lambda node: node not in self._done):
            if node not in self._done:
                self._done[node] = self._kept(node, self._spell(node))
        return self._done[root]

    def _kept(self, node: Expr, code: Code) -> Code:
        return code

    def _spell(self, node: Expr) -> Code:
        args = [self._done[operand] for operand in node.operands]
        match node:
            case maths.Const(value=value):
                return Code(str(value), number(value).level)
            case maths.Symbol(name=name):
                return Code(f"<{name}>" if node.kind == "config" else name)
            case Index(full_name=name) | maths.State(name=name):
                return Code(name)
            case maths.TypeIs():
                return fill("{0} == {1}", node.type.name, node.option)
            case maths.Load():
                return Code(f"{node.tensor.name}[{listed(args)}]")
            case maths.Apply():
                return applied(node.op, args)
            case Coarse(step=step):
                return Code(f"{args[0]} per {step}", Level.CHOICE)
            case maths.Cast():
                return Code(f"{node.type.name}({args[0]})")
            case maths.LinearScan():
                return Code(f"{node.op}({args[0]}: {args[2]}, {args[1]})")
            case maths.Row():
                return args[1]
            case maths.Solve(row=row):
                return Code(f"{node.op}({args[0]}, {row.axis.full_name}: {args[2]}, {args[1]})")
            case maths.Reduce() | maths.Scan() | maths.Rank():
                return Code(f"{node.op}({args[0]}: {listed(args[1:])})")
            case maths.Over():
                return Code(f"{type(node).__name__.lower()}({args[0]}: {listed(args[1:])})")
        words = [part for part in list(node.parts.values())[1:] if isinstance(part, str)]
        return Code(f"{type(node).__name__}({listed([*words, *args])})")


def names_of(kernel: Kernel) -> dict[Expr, str]:
    """The first name that the spec gives to each value that is more than a name or a number."""
    lets = [s for s in statements(kernel.body) if isinstance(s, Let) and is_compound(s.value)]
    return {let.value: let.name for let in reversed(lets)}


def is_compound(node: Expr) -> bool:
    return bool(node.operands) and not isinstance(node, Index | maths.State)


class BriefPrinter(Printer):
    """Prints a kernel's values within a sentence: by the spec's names, with long parts cut."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self._names = names_of(kernel)

    def spelled(self, node: Expr) -> str:
        """A value as it is made of its operands, even if it has a name."""
        self.code(node)
        return self._spell(node).text

    def _spell(self, node: Expr) -> Code:
        """How a product's operand is unpacked is left out, as far as its value allows."""
        match node:
            case Repeated(value=value):
                return self._done[value]
            case Unpacked(code=code, byte=byte):
                found = Code(f"{code}({self._done[byte]})")
                return applied("add", [found, Code(str(node.base))]) if node.base else found
            case Fused(value=value, factor=factor, term=term):
                found = self._done[value]
                found = applied("mul", [found, self._done[factor]]) if factor else found
                return applied("add", [found, self._done[term]]) if term else found
        return super()._spell(node)

    def _kept(self, node: Expr, code: Code) -> Code:
        if node in self._names:
            return Code(self._names[node])
        if isinstance(node, maths.Over):
            return Code(f"{code.text.partition(':')[0]}: ...)")
        return code if len(code.text) <= _LONG else Code(code.text[:_LONG] + "...", code.level)
