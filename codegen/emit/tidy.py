"""Tidies a rendered file, so that templates need not know which helpers it uses."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from codegen.emit.wrap import wrap

_AMBIGUOUS = {"l", "O", "I"}
_BETWEEN_DEFINITIONS = re.compile(r"\n\n\n(?=\S)")


@dataclass(frozen=True, eq=False)
class _Part:
    """A top-level statement, or the blank lines and comments between two."""

    text: str
    optional: str | None = None  # the name that it defines, if it can go when that is unused
    needs: frozenset[str] = frozenset()
    ambiguous: bool = False


def tidy(source: str) -> str:
    """Drops unused private definitions and imports, and wraps long lines. Raises SyntaxError."""
    try:
        # An op's files have most definitions in common, so each is analysed once.
        texts = _BETWEEN_DEFINITIONS.split(source)
        parts = [part for text in texts for part in _parts(text + "\n\n\n")]
    except SyntaxError:  # the cut may have been within a statement
        parts = _parts(source)
    live = _live(parts)
    text = "".join(_wrapped(part.text) for part in parts if part in live)
    text = re.sub(r"\n\n\n\n+", "\n\n\n", text)
    text = re.sub(r"(\n(?:import|from) .*)\n\n\n(?=import |from |\w+ = )", r"\1\n\n", text)
    if any(part.ambiguous for part in live):
        text = text.replace("\n\n", "\n# ruff: noqa: E741, RUF100\n\n", 1)
    return text.rstrip() + "\n"


_wrapped = lru_cache(maxsize=1024)(wrap)


@lru_cache(maxsize=1024)
def _parts(source: str) -> list[_Part]:
    lines = [line.rstrip() + "\n" for line in source.removesuffix("\n").split("\n")]
    parts, done = [], 0
    for node in ast.parse(source).body:
        rows = _rows(node)
        read, written = _names(node)
        needs, unused = read, set[int]()
        if isinstance(node, ast.FunctionDef):
            needs = read - written
            unused = {n for x in _unused_assignments(node, read) for n in _rows(x)}
        text = "".join(lines[n] for n in rows if n >= done and n not in unused)
        ambiguous = bool(_AMBIGUOUS & (read | written))
        parts.append(_Part("".join(lines[done : rows.start])))
        parts.append(_Part(text, _optional_name(node), frozenset(needs), ambiguous))
        done = rows.stop
    return [*parts, _Part("".join(lines[done:]))]


def _rows(node: ast.stmt) -> range:
    first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
    return range(first - 1, node.end_lineno or first)


def _live(parts: list[_Part]) -> set[_Part]:
    optional: dict[str | None, list[_Part]] = {}
    for part in parts:
        optional.setdefault(part.optional, []).append(part)
    live = optional.pop(None)
    for part in live:
        for name in part.needs:
            live += optional.pop(name, ())
    return set(live)


def _names(root: ast.AST) -> tuple[set[str], set[str]]:
    """The names that are read, and those that are assigned. `ast.walk` would be much slower."""
    read, written, shared = set[str](), set[str](), set[str]()
    waiting: list[object] = [root]
    for node in waiting:
        if type(node) is ast.Name:
            (written if type(node.ctx) is ast.Store else read).add(node.id)
        elif type(node) is ast.Attribute:
            waiting.append(node.value)
        elif type(node) is list:
            waiting += node
        elif type(node) is ast.Global:
            shared.update(node.names)
        elif isinstance(node, ast.AST) and type(node) is not ast.Constant:
            for name in node._fields:
                waiting.append(getattr(node, name))
    return read | shared, written - shared


def _optional_name(node: ast.stmt) -> str | None:
    """The name that a statement defines, if the file can do without it when it is unused."""
    match node:
        case ast.ImportFrom(module="__future__") | ast.ImportFrom(names=[ast.alias(name="*")]):
            return None
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            return alias.asname or alias.name.partition(".")[0]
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
            and not any(isinstance(n, ast.Call) for n in ast.walk(node))
        ):
            yield node
