"""Prints a kernel as a spec has it. A name is declared in the outermost block that can hold it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache

from codegen.emit.code import Code
from codegen.emit.notation import is_compound, listed
from codegen.emit.spec.values import Spelling
from codegen.ir.build import apply, known
from codegen.ir.maths import (
    Expr,
    For,
    Index,
    Kernel,
    Let,
    Load,
    Over,
    Reduce,
    Row,
    Solve,
    State,
    Statement,
    Store,
)
from codegen.ir.op import Op, Precision
from codegen.ir.walk import find, nodes, reached, roots, statements
from codegen.plan.precision import allowed

_SHARED = 24  # a value that is used twice gets a name if it is longer
_LONG = 72  # and so does any other

Need = tuple[int, bool]  # a loop by its order, and whether it must have ended or be running


def commented(comment: str) -> list[str]:
    return [f"# {line}".rstrip() for line in comment.splitlines()]


@dataclass
class _Block:
    met: set[Need]
    lines: list[str] = field(default_factory=list)


@cache
def _needs(node: Expr) -> frozenset[Need]:
    if isinstance(node, State):
        return frozenset([(node.loop.order, node.final)])
    if isinstance(node, Index) and node.role != "axis":
        return frozenset([(node.order, False)] if node.role == "for" else [])
    return frozenset().union(*map(_needs, node.operands))


class KernelText(Spelling):
    """`precisions` are the lines that the names in `lines` need."""

    def __init__(self, op: Op, kernel: Kernel, around: Spelling) -> None:
        super().__init__(op)
        self._around, self._kernel, self._blocks = around, kernel, list[_Block]()
        self._ruling = op.precision_lines(kernel.origin or kernel.name)
        self._ruled = len({*self._ruling, *(x.name for x in op.precisions)} - {"dot"}) > 0
        top = roots(kernel)
        self._uses = Counter([*top, *(x for node in nodes(*top) for x in node.operands)])
        lets = [x for x in statements(kernel.body) if isinstance(x, Let)]
        self._lets = {let.value: let for let in reversed(lets)}
        for carry in (c for x in statements(kernel.body) if isinstance(x, For) for c in x.carries):
            for value, word in (carry.first, "first"), (carry.update, "next"):
                if (let := self._lets.get(value)) and let.name == carry.state.name:
                    self._lets[value] = replace(let, name=f"{word}_{let.name}")
                    if self._uses[value] == 1 and not let.comment:
                        del self._lets[value]
        self._roots = set(top)
        self._vars: dict[tuple[int, str], str] = {}
        self.precisions: list[Precision] = []
        self.taken |= {x.name for x in op.precisions} | around.taken
        header = self._header()
        body = self._block(_Block(set()), kernel.body, ())
        inside = [f"parallel {header}{{", *(f"  {line}" for line in body), "}"]
        self.lines = [*commented(kernel.comment), f"kernel {kernel.name} {{"]
        self.lines += [*(f"  {line}" for line in inside), "}"]

    def _header(self) -> str:
        groups = {group.indices[0]: group for group in self._kernel.positions}
        skipped = {index for group in groups.values() for index in group.indices[1:]}
        loops = []
        for index in (x for x in self._kernel.parallel if x not in skipped):
            if group := groups.get(index):
                searched = f"positions({group.ids.name}, {self.text(group.value)})"
                names = listed(map(self._name, group.indices))
                loops.append(f"({names}) in {searched}{_hints(index)}")
            else:
                loops.append(self._range(index, index))
        return f"{listed(loops)} " if loops else ""

    def _name(self, index: Index) -> str:
        self._done[index] = Code(self.fresh(index.name))
        return self._done[index].text

    def _range(self, index: Index, hinted: Index | For) -> str:
        lo, hi = map(self.text, index.operands)
        extent = hi if known(index.lo) == 0 and lo in ("0", "i64(0)") else f"{lo} .. {hi}"
        return f"{self._name(index)} in {extent}{_hints(hinted)}"

    def _home(self, node: Expr) -> _Block | None:
        missing = set(_needs(node))
        for block in self._blocks:
            if not (missing := missing - block.met):
                return block
        return None

    def _say(self, node: Expr, *lines: str) -> None:
        (self._home(node) or self._blocks[-1]).lines.extend(lines)

    def code(self, root: Expr) -> Code:
        """A var is its name, whatever it lies along."""

        def enters(node: Expr) -> bool:
            return node not in self._done and not isinstance(node, State)

        for node in nodes(root, enter=enters):
            if node not in self._done:
                self._done[node] = self._made(node)
        return self._done[root]

    def _made(self, node: Expr) -> Code:
        if isinstance(node, State):
            return Code(self._vars[node.loop.order, node.name])
        if isinstance(node, Index):
            self._say(node, f"axis {self._range(node, node)}")
            return self._done[node]
        code = self._spell(node)
        if not (self._blocks and is_compound(node)) or isinstance(node, Row):
            return code
        longest = _SHARED if self._uses[node] > 1 else _LONG
        is_long = len(code.text) > longest and (self._uses[node] > 1 or node not in self._roots)
        is_ruled = self._ruled and isinstance(node, Reduce | Solve)
        return self._let(node, code) if node in self._lets or is_long or is_ruled else code

    def _let(self, node: Expr, code: Code) -> Code:
        let = self._lets.get(node) or Let(_hint(node), node)
        name = self.fresh(let.name)
        if isinstance(node, Reduce | Solve) and node.op in ("sum", "solve") and self._ruled:
            line = node.precision or self._ruling.get("dot")
            if line != next((x.name for x in self.op.precisions if x.name == "dot"), None):
                self._around.taken.add(name)  # a line rules every statement of its name
                self.precisions.append(Precision(name, allowed(self.op, line)))
        elif self._ruled:
            self._around.taken.add(name)
        self._say(node, *commented(let.comment), f"{name} = {code}")
        return Code(name)

    def _block(
        self, block: _Block, body: tuple[Statement, ...], updates: tuple[tuple[str, Expr], ...]
    ) -> list[str]:
        self._blocks.append(block)
        for statement in body:
            self._read_first(statement)
            if isinstance(statement, For):
                self._loop(statement)
            elif isinstance(statement, Store):
                block.lines.extend([*commented(statement.comment), self._store(statement)])
        values = [self.code(update) for _, update in updates]
        for place, (name, update) in enumerate(updates[1:], 1):  # it may read an earlier var
            if not values[place].text.isidentifier() or isinstance(update, State):
                block.lines.append(f"{(fresh := self.fresh(f'next_{name}'))} = {values[place]}")
                values[place] = Code(fresh)
        block.lines += [f"{name} = {x}" for (name, _), x in zip(updates, values, strict=True)]
        return self._blocks.pop().lines

    def _read_first(self, statement: Statement) -> None:
        """A tensor is read before it is stored to."""
        written = {x.tensor for x in statements([statement]) if isinstance(x, Store)}
        for load in (x for x in find(Load, *roots(self._kernel)) if x.tensor in written):
            if self._home(load) and not (code := self.code(load)).text.isidentifier():
                self._done[load] = self._let(load, code)

    def _store(self, store: Store) -> str:
        guard, when = self._kernel.guard, store.when
        when = apply("and", guard, when) if guard and when else guard or when
        address = list(store.subscripts)
        used = frozenset().union(*map(reached, address))
        sought = (x.value for x in self._kernel.positions if used.intersection(x.indices))
        ignored = set(self._kernel.parallel).difference(used, *map(reached, sought))
        # Or it would look like a race.
        if when and address and not store.add and ignored & reached(when):
            address[0], when = apply("where", when, address[0], -1), None
        target = f"{store.tensor.name}[{listed(map(self.text, address))}]"
        if store.add and (line := self._ruling.get(store.tensor.name)):
            self.precisions.append(Precision(store.tensor.name, allowed(self.op, line)))
        condition = f" when {self.text(when)}" if when else ""
        return f"{target} {'+=' if store.add else '='} {self.text(store.value)}{condition}"

    def _loop(self, loop: For) -> None:
        block, order, updates = self._blocks[-1], loop.index.order, []
        for carry in loop.carries:
            for axis in (x for x in carry.state.along if x.role == "axis"):
                self.code(axis)
            first = self.text(carry.first)
            name = self._vars[order, carry.state.name] = self.fresh(carry.state.name)
            block.lines.append(f"var {name} = {first}")
            updates.append((name, carry.update))
        header = self._range(loop.index, loop)
        body = self._block(_Block({(order, False)}), loop.body, tuple(updates))
        block.lines += [
            *commented(loop.comment),
            f"for {header} {{",
            *(f"  {x}" for x in body),
            "}",
        ]
        block.met.add((order, True))


def _hints(loop: Index | For) -> str:
    given = (("by", loop.by), ("split", loop.split))
    is_chunked = isinstance(loop, For) and not loop.by  # and the language cannot split it again
    return "".join(f" {word} {value}" for word, value in given if value and not is_chunked)


def _hint(node: Expr) -> str:
    if isinstance(node, Load):
        return f"{node.tensor.name}_value"
    if isinstance(node, Over):
        return f"{node.op}_{node.axis.name}"
    return {"f32": "value", "bool": "test"}.get(node.dtype, "index")
