"""Cuts a Python file into its top-level statements, and finds which of them it needs."""

import ast
import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import lru_cache

_BETWEEN_DEFINITIONS = re.compile(r"\n\n\n(?=\S)")


@dataclass(frozen=True, eq=False)
class Part:
    """A top-level statement, or the blank lines and comments between two."""

    text: str
    optional: str | None = None  # the name that it defines, if it can go when that is unused
    defines: Set[str] = frozenset()
    needs: Set[str] = frozenset()
    early: Set[str] = frozenset()  # those that it needs as the file is imported
    names: Set[str] = frozenset()  # every variable in it
    is_import: bool = False


def split(source: str) -> list[Part]:
    """Raises SyntaxError."""
    try:
        # An op's files have most definitions in common, so each is analysed once.
        texts = _BETWEEN_DEFINITIONS.split(source)
        return [part for text in texts for part in _parts(text + "\n\n\n")]
    except SyntaxError:  # the cut may have been within a statement
        return _parts(source)


def live(parts: Iterable[Part]) -> set[Part]:
    """Those that are not optional, and all that they need."""
    optional: dict[str | None, list[Part]] = {}
    for part in parts:
        optional.setdefault(part.optional, []).append(part)
    found = optional.pop(None)
    for part in found:
        for name in part.needs:
            found += optional.pop(name, ())
    return set(found)


def rows(node: ast.stmt) -> range:
    """The lines of a statement, with its decorators, counted from 0."""
    first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
    return range(first - 1, node.end_lineno or first)


@lru_cache(maxsize=1024)
def _parts(source: str) -> list[Part]:
    lines = [line.rstrip() + "\n" for line in source.removesuffix("\n").split("\n")]
    parts, done = [], 0
    for node in ast.parse(source).body:
        span = rows(node)
        read, written = _names(node)
        needs, early, defines, unused = read, read, written, set[int]()
        if isinstance(node, ast.FunctionDef):
            needs, defines = read - written, {node.name}
            early = _names([node.decorator_list, node.args, node.returns])[0]
            unused = {n for x in _unused_assignments(node, read) for n in rows(x)}
        elif isinstance(node, ast.ClassDef):
            body = [x for x in node.body if not isinstance(x, ast.FunctionDef)]
            early, defines = _names([node.decorator_list, node.bases, body])[0], {node.name}
        text = "".join(lines[n] for n in span if n >= done and n not in unused)
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        parts.append(Part("".join(lines[done : span.start])))
        parts.append(
            Part(text, _optional_name(node), defines, needs, early, read | written, is_import)
        )
        done = span.stop
    return [*parts, Part("".join(lines[done:]))]


def _names(root: object) -> tuple[set[str], set[str]]:
    """The names that are read, and those that are assigned. `ast.walk` would be much slower."""
    read, written, shared = set[str](), set[str](), set[str]()
    waiting = [root]
    for node in waiting:
        if type(node) is ast.Name:
            (written if type(node.ctx) is ast.Store else read).add(node.id)
        elif type(node) is ast.Attribute:
            waiting.append(node.value)
        elif type(node) is list:
            waiting += node
        elif type(node) is ast.Global:
            shared.update(node.names)
        elif type(node) is ast.alias:
            written.add(_bound(node))
        elif isinstance(node, ast.AST) and type(node) is not ast.Constant:
            if type(node) is ast.FunctionDef or type(node) is ast.ClassDef:
                written.add(node.name)
            for name in node._fields:
                waiting.append(getattr(node, name))
    return read | shared, written - shared


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _optional_name(node: ast.stmt) -> str | None:
    """The name that a statement defines, if the file can do without it when it is unused."""
    match node:
        case ast.ImportFrom(module="__future__") | ast.ImportFrom(names=[ast.alias(name="*")]):
            return None
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            return _bound(alias)
        case (
            ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
            | ast.Assign(targets=[ast.Name(id=name)])
        ) if name.startswith("_") and not name.endswith("_"):
            return name
    return None


def _unused_assignments(function: ast.FunctionDef, read: set[str]) -> Iterator[ast.stmt]:
    """Plain reads of a const, size or type that the function turns out not to need."""
    for node in function.body:
        if (
            isinstance(node, ast.Assign)
            and all(isinstance(t, ast.Name) and t.id not in read for t in node.targets)
            and all(
                ast.unparse(n.func) == "_count_leading"
                for n in ast.walk(node)
                if isinstance(n, ast.Call)
            )
        ):
            yield node
