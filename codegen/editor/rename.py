"""Renames in every file that mentions the name, unless that would change what one means."""

from dataclasses import replace
from pathlib import Path

from codegen.diagnostics import Span
from codegen.editor.names import Declared, Mention, Names
from codegen.editor.project import Project
from codegen.frontend.syntax_errors import RESERVED

_LOCAL = ("value", "var", "parameter")  # no other file can name these


class Refused(Exception):
    """The message says why."""


def mentions_of(project: Project, path: Path, mention: Mention) -> dict[Path, list[Span]]:
    """By file, with an entry for each file that a new name could affect."""
    targets = set(mention.targets)
    home, exported = mention.targets[0].path, mention.targets[0].kind not in _LOCAL
    files = {x: project.names(x) for x in [path, home, *(project.users(home) if exported else ())]}
    for other in files[home].mentions:  # namesakes that one line names must stay namesakes
        if targets & set(other.targets):
            targets |= set(other.targets)
    return {
        file: [x.span for x in names.mentions if targets & set(x.targets)]
        for file, names in files.items()
    }


def rename(project: Project, path: Path, mention: Mention, new: str) -> dict[Path, list[Span]]:
    """Where to write the new name. Raises Refused."""
    if not (new.isidentifier() and new.isascii()) or new in RESERVED:
        raise Refused(f"`{new}` cannot be a name: use letters, digits and _, and no reserved word")
    places, old = mentions_of(project, path, mention), mention.targets[0].name
    for file in places:
        source = project.source(file)
        if source.spec is None or old in source.doubtful:
            raise Refused(f"{file.name} has a syntax error that may hide `{old}`: fix it first")
    texts = {file: _written(project.source(file).lines, x, new) for file, x in places.items()}
    after = replace(project, texts={**project.texts, **texts})
    for file in places:
        known = {(x.code, x.span.line) for x in project.checked(file).diagnostics}
        for found in after.checked(file).diagnostics:
            if (key := (found.code, found.span.line)) not in known:
                raise Refused(f"{found.span.file or file.name}:{key[1]} would say: {found.message}")
        if _ties(project, project.names(file)) != _ties(after, after.names(file)):
            raise Refused(f"`{new}` already means something else in {file.name}")
    return {file: spans for file, spans in places.items() if spans}


def _written(lines: list[str], spans: list[Span], new: str) -> str:
    lines = list(lines)
    for span in reversed(spans):
        line = lines[span.line - 1]
        lines[span.line - 1] = line[: span.column - 1] + new + line[span.end_column - 1 :]
    return "\n".join(lines)


def _ties(project: Project, names: Names) -> list[list[tuple[Path, int]]]:
    """What each mention stands for, in terms that a new spelling leaves alone."""

    def place(target: Declared) -> tuple[Path, int]:
        return target.path, project.source(target.path).words.index(target.span)

    return [list(map(place, mention.targets)) for mention in names.mentions]
