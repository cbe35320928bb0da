"""Renames in every file that mentions the name, unless that would change what one means."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from codegen.diagnostics import Span
from codegen.editor.names import Declared, Mention, Names, own_names
from codegen.editor.project import Project
from codegen.frontend import syntax
from codegen.frontend.syntax_errors import RESERVED
from codegen.ir.op import gradient_name

_LOCAL = ("value", "var", "parameter")  # no other file can name these
_PASSED = ("tensor", "scalar argument", "size")  # to a backward op, by their names
_PREFIXES = ("", gradient_name(""), "want_")


class Refused(Exception):
    """The message says why."""


def mentions_of(project: Project, mention: Mention) -> dict[Path, list[Span]]:
    """By file, with an entry for each file that a new name could affect.

    Where a backward op has `grad_q`, the mention of `q` is the end of that word.
    """
    targets = set(mention.targets)
    files = _files(project, targets)
    # Namesakes that one line names must stay namesakes, and so must those of a backward op.
    groups = [set(x.targets) for names in files.values() for x in names.mentions if x.targets[1:]]
    groups += [set(pair) for file in files for pair in _passed(project, file)]
    while linked := [group for group in groups if group & targets and group - targets]:
        targets = targets.union(*linked)
    length = min(len(x.name) for x in targets)
    return {
        file: [
            replace(x.span, column=x.span.end_column - length)
            for x in names.mentions
            if targets.intersection(x.targets)
        ]
        for file, names in (files | _files(project, targets)).items()
    }


def _files(project: Project, targets: set[Declared]) -> dict[Path, Names]:
    shared = {x.path for x in targets if x.kind not in _LOCAL}
    files = {x.path for x in targets}.union(*map(project.users, shared))
    return {file: project.names(file) for file in sorted(files)}


def _passed(project: Project, path: Path) -> Iterator[tuple[Declared, Declared]]:
    """Each name of the op's backward op, after the op's own name that it follows."""
    ours = {k: x for k, x in own_names(project.source(path)).items() if x.kind in _PASSED}
    for file in (to for line, to in project.links(path) if isinstance(line, syntax.Backward)):
        for name, theirs in own_names(project.source(file)).items():
            stem = next((x for x in map(name.removeprefix, _PREFIXES) if x in ours), None)
            if stem and theirs.kind in _PASSED:
                yield ours[stem], theirs


def rename(project: Project, mention: Mention, new: str) -> dict[Path, list[Span]]:
    """Where to write the new name. Raises Refused."""
    if not (new.isidentifier() and new.isascii()) or new in RESERVED:
        raise Refused(f"`{new}` cannot be a name: use letters, digits and _, and no reserved word")
    places, target = mentions_of(project, mention), mention.targets[0]
    if target.span not in places[target.path]:
        raise Refused(f"`{target.name}` follows a name of the forward op: rename that")
    for file in places:
        source = project.source(file)
        words = {prefix + name for prefix in _PREFIXES for name in (target.name, new)}
        if source.spec is None or words & source.doubtful:
            raise Refused(f"{file.name} has a syntax error that may hide a name: fix it first")
    texts = {file: _written(project.source(file).lines, x, new) for file, x in places.items()}
    after = project.edited(texts)
    for file in places:
        known = {(x.code, x.span.file, x.span.line) for x in project.checked(file).diagnostics}
        for found in after.checked(file).diagnostics:
            if (found.code, found.span.file, found.span.line) not in known:
                place = f"{found.span.file or file.name}:{found.span.line}"
                raise Refused(f"{place} would say: {found.message}")
        if _ties(project, file) != _ties(after, file):
            raise Refused(f"`{new}` already means something else in {file.name}")
    return {file: spans for file, spans in places.items() if spans}


def _written(lines: list[str], spans: list[Span], new: str) -> str:
    lines = list(lines)
    for span in reversed(spans):
        line = lines[span.line - 1]
        lines[span.line - 1] = line[: span.column - 1] + new + line[span.end_column - 1 :]
    return "\n".join(lines)


def _ties(project: Project, path: Path) -> list[list[tuple[Path, int]]]:
    """What each name stands for, in terms that a new spelling leaves alone."""

    def place(target: Declared) -> tuple[Path, int]:
        return target.path, bisect_left(project.source(target.path).words, target.span)

    ties = [*(x.targets for x in project.names(path).mentions), *_passed(project, path)]
    return [list(map(place, targets)) for targets in ties]
