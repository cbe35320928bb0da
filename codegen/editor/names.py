"""Ties each name in a file to its declaration, by the syntax alone, so that errors do no harm."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from codegen.diagnostics import Span
from codegen.editor.source import END, Point, Source, end, holds, start
from codegen.frontend import syntax, tensors
from codegen.ir.op import gradient_name


@dataclass(frozen=True)
class Declared:
    name: str
    kind: str
    path: Path
    span: Span
    seen: tuple[Point, Point] = field(default=((0, 0), END), compare=False)  # where it is visible


@dataclass(frozen=True)
class Mention:
    """A builtin has no target. A `precision` or a `schedule` line may name several namesakes."""

    node: syntax.Name
    span: Span
    targets: tuple[Declared, ...]
    axes: int = 0  # of the call that it heads


Scope = ChainMap[str, Declared]


def own_names(source: Source) -> dict[str, Declared]:
    """Those of the op's outermost block. A size is declared by the first shape that has it."""
    lines = source.spec.declarations if source.spec else ()
    named: list[tuple[syntax.Name, str]] = []
    sizes: list[tuple[syntax.Name, str]] = []
    for line in lines:
        match line:
            case syntax.Const():
                named.append((line.name, "const"))
            case syntax.Generic():
                named.append((line.name, "type"))
            case syntax.Function():
                named.append((line.name, "def"))
            case syntax.Data():
                named += [(x, "tensor" if line.shapes else "scalar argument") for x in line.names]
                parts = (x for dim in _dimensions(line) for x in syntax.parts(dim))
                sizes += [(x, "size") for x in parts if isinstance(x, syntax.Name)]
    found: dict[str, Declared] = {}
    for name, kind in (*named, *sizes):
        found.setdefault(name.text, Declared(name.text, kind, source.path, source.word(name)))
    return found


def _dimensions(line: syntax.Data) -> list[syntax.Expr]:
    """Of `[E][*N[e]]` they are `E` and `N`: the `e` names nothing."""
    if sizes := tensors.sizes_name(line):
        return [*line.shapes[0], sizes]
    return [dim for shape in line.shapes for dim in shape]


def _op_of(source: Source) -> dict[str, Declared]:
    names = [source.spec.name] if source.spec else []
    return {x.text: Declared(x.text, "op", source.path, x.span) for x in names}


class Names:
    """`declared` holds all that the file can name, and `mentions` each place where it does."""

    def __init__(self, source: Source, used: Sequence[Source]) -> None:
        self.source = source
        self.mentions: list[Mention] = []
        defs = [{k: x for k, x in own_names(file).items() if x.kind == "def"} for file in used]
        self._globals: Scope = ChainMap(own_names(source), *defs)
        self._ops = {name: (op, file) for file in used for name, op in _op_of(file).items()}
        self.declared = [*(op for op, _ in self._ops.values()), *self._globals.values()]
        if spec := source.spec:
            self._use(spec.name, _op_of(source))
            # Kernels come first, since other lines name what they declare.
            for line in sorted(spec.declarations, key=lambda x: not isinstance(x, syntax.Kernel)):
                self._declaration(line)
        self.mentions.sort(key=lambda mention: mention.span)

    def at(self, point: Point) -> Mention | None:
        return next((x for x in self.mentions if holds(x.span, point)), None)

    def _note(self, name: syntax.Name, targets: Iterable[Declared], axes: int = 0) -> None:
        self.mentions.append(Mention(name, self.source.word(name), tuple(targets), axes))

    def _use(self, name: syntax.Name, scope: Mapping[str, Declared], axes: int = 0) -> None:
        self._note(name, [scope[name.text]] if name.text in scope else [], axes)

    def _read(self, scope: Scope, *roots: syntax.Node | None) -> None:
        for root in roots:
            for part in syntax.parts(root) if isinstance(root, syntax.Expr) else ():
                name = part.name if isinstance(part, syntax.Call | syntax.Element) else part
                if isinstance(name, syntax.Name):
                    self._use(name, scope, len(part.axes) if isinstance(part, syntax.Call) else 0)

    def _declare(self, name: syntax.Name, kind: str, seen: tuple[Point, Point]) -> Declared:
        self.declared.append(found := Declared(name.text, kind, self.source.path, name.span, seen))
        self._note(name, [found])
        return found

    def _named(self, name: syntax.Name, *kinds: str) -> list[Declared]:
        return [x for x in self.declared if x.name == name.text and x.kind in kinds]

    def _declaration(self, line: syntax.Node) -> None:
        scope = self._globals
        match line:
            case syntax.Kernel():
                self._declare(line.name, "kernel", self.source.block_after(end(line.span)))
                self._body(line.body, scope.new_child())
            case syntax.Function():
                seen = start(line.value.span), (line.span.end_line + 1, 0)
                parameters = {x.text: self._declare(x, "parameter", seen) for x in line.parameters}
                self._read(scope, line.name)
                self._read(scope.new_child(parameters), line.value)
            case syntax.OpCall():
                self._call(line)
            case syntax.Precision():
                named = self._named(line.name, "tensor", "value", "var")
                self._note(line.name, named * (line.name.text != "dot"))
            case syntax.Schedule():
                self._schedule(line)
            case syntax.Tolerance():
                for name in line.names:
                    self._result(name)
                self._read(scope, line.when, *(x.value for x in line.settings))
            case _:
                self._read(scope, *_expressions(line))

    def _call(self, call: syntax.OpCall) -> None:
        op, file = self._ops.get(call.name.text, (None, None))
        self._note(call.name, [op] if op else [])
        self._read(self._globals, *call.results)
        for argument in call.args:
            if isinstance(argument, syntax.Setting):
                self._use(argument.name, own_names(file) if file else {})
                argument = argument.value
            self._read(self._globals, argument)

    def _schedule(self, line: syntax.Schedule) -> None:
        self._note(line.kernel, kernels := self._named(line.kernel, "kernel"))
        self._read(self._globals, line.when, *(x.value for x in line.settings))
        for name in (x.name for x in line.settings if x.kind):
            indices = self._named(name, "index", "axis")
            inside = [x for x in indices for k in kernels if k.seen[0] < start(x.span) < k.seen[1]]
            self._note(name, inside)

    def _result(self, name: syntax.Name) -> None:
        """In `grad_q`, the mention is the `q`."""
        graded = [x for x in self._globals.values() if gradient_name(x.name) == name.text]
        if graded and name.text not in self._globals:
            span = replace(name.span, column=name.span.end_column - len(graded[0].name))
            self.mentions.append(Mention(name, span, (graded[0],)))
        else:
            self._use(name, self._globals)

    def _body(self, body: Iterable[syntax.Statement], scope: Scope) -> None:
        for node in body:
            _, close = self.source.around(start(node.span))[-1]
            match node:
                case syntax.Block():
                    inner, (_, close) = scope.new_child(), self.source.block_after(end(node.span))
                    self._loops(node.loops, "index", inner, close)
                    self._body(node.body, inner)
                case syntax.Axes():
                    self._loops(node.loops, "axis", scope, close)
                case syntax.Store():
                    self._read(scope, node.target, node.value, node.when)
                case syntax.Assign():
                    self._read(scope, node.value)
                    earlier = scope.get(node.name.text)
                    if earlier and earlier.kind == "var" and not node.var:
                        self._use(node.name, scope)
                    else:
                        kind, seen = "var" if node.var else "value", (end(node.span), close)
                        scope[node.name.text] = self._declare(node.name, kind, seen)

    def _loops(self, loops: Iterable[syntax.Loop], kind: str, scope: Scope, close: Point) -> None:
        for loop in loops:
            self._read(scope, loop.lo, loop.hi, loop.by, loop.split)
            scope.update(
                {x.text: self._declare(x, kind, (end(loop.span), close)) for x in loop.names}
            )


def _expressions(line: syntax.Node) -> Sequence[syntax.Node | None]:
    """Of a declaration that names only what the op's outermost block has."""
    match line:
        case syntax.Const():
            return line.name, line.value
        case syntax.Generic():
            return (line.name,)
        case syntax.Data():
            return *line.names, line.type, *_dimensions(line), line.initial, line.when
        case syntax.Dynamic() | syntax.Grad():
            return line.names
        case syntax.Require():
            return (line.condition,)
        case syntax.Case():
            return [part for x in line.settings for part in (x.name, x.value)]
        case syntax.Drawn():
            return *line.names, line.lo, line.value
        case syntax.Leaderboard():
            return [x for row in line.body if isinstance(row, syntax.Mapping) for x in row.values]
    return ()
