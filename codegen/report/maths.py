"""Prints the Math IR in the notation of specs."""

from collections import Counter
from collections.abc import Iterator

from codegen.emit.code import Code
from codegen.emit.interface import typed
from codegen.emit.notation import Printer, is_compound, listed, names_of
from codegen.ir.maths import Expr, For, Index, Kernel, Statement, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, nodes, ordered, roots

_SHORT = 40  # a value that is used twice gets a line of its own if it is longer


def expression(node: Expr) -> str:
    """A size or a condition."""
    return Printer().code(node).text


def declaration(tensor: Tensor) -> str:
    sizes = [expression(size) for size in tensor.shape]
    tail = " = 0" if tensor.zeroed else ""
    if tensor.when:
        tail += " = none" if tensor.role in ("in", "inout") else f" when {expression(tensor.when)}"
    return f"{tensor.role} {tensor.name}: {typed(tensor, sizes)}{tail}"


def hints(index: Index) -> str:
    given = (("by", index.by), ("split", index.split))
    return "".join(f" {word} {value}" for word, value in given if value)


def op_lines(op: Op) -> list[str]:
    lines = [declaration(tensor) for tensor in op.tensors]
    for kernel in op.kernels:
        lines += [f"kernel {kernel.name}:", *(f"  {x}" for x in KernelPrinter(kernel).lines)]
    return lines


class KernelPrinter(Printer):
    """`lines` is the kernel. Values keep the spec's names, and other shared ones get %1, %2, ..."""

    def __init__(self, kernel: Kernel, *, with_hints: bool = True) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._with_hints, self._indent, self._numbered = with_hints, "", 0
        top = roots(kernel)
        self._uses = Counter([*top, *(x for node in nodes(*top) for x in node.operands)])
        self._names = names_of(kernel)
        self._header(kernel)
        self._block(kernel.body)

    def _kept(self, node: Expr, code: Code) -> Code:
        if not is_compound(node):
            return code
        name = self._names.get(node)
        if name is None and self._uses[node] > 1 and len(code.text) > _SHORT:
            self._numbered += 1
            name = f"%{self._numbered}"
        if name is not None:
            self._add(f"{name} = {code}")
        return Code(name) if name else code

    def _add(self, line: str) -> None:
        self.lines.append(self._indent + line)

    def _declare(self, index: Index) -> None:
        lo, hi = self.code(index.lo).text, self.code(index.hi).text
        extent = hi if lo == "0" else f"{lo} .. {hi}"
        self._add(f"{index.role} {index.full_name} in {extent}{hints(index) * self._with_hints}")

    def _header(self, kernel: Kernel) -> None:
        axes = ordered(index for index in find(Index, *roots(kernel)) if index.role == "axis")
        for index in kernel.parallel:
            self._declare(index)
        for group in kernel.positions:
            names = listed(index.full_name for index in group.indices)
            self._add(f"({names}) in positions({group.ids.name}, {self.code(group.value)})")
        if kernel.guard:
            self._add(f"only when {self.code(kernel.guard)}")
        for axis in axes:
            self._declare(axis)

    def _block(self, body: tuple[Statement, ...]) -> None:
        for statement in body:
            if isinstance(statement, Store):
                self._add(" ".join(self._store(statement)))
            elif isinstance(statement, For):
                self._loop(statement)
            elif self._uses[statement.value]:
                self.code(statement.value)

    def _store(self, store: Store) -> Iterator[str]:
        yield f"{store.tensor.name}[{listed(map(self.code, store.subscripts))}]"
        yield f"{'+=' if store.add else '='} {self.code(store.value)}"
        if store.when:
            yield f"when {self.code(store.when)}"

    def _loop(self, loop: For) -> None:
        for carry in loop.carries:
            self._add(f"var {carry.state.name} = {self.code(carry.first)}")
        self._declare(loop.index)
        self._indent += "  "
        self._block(loop.body)
        for carry in loop.carries:
            if (update := self.code(carry.update).text) != carry.state.name:
                self._add(f"{carry.state.name} = {update}")
        self._indent = self._indent[:-2]
