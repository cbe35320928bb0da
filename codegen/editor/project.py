"""The specs that an editor has open, in front of those on disk, and what checking them finds."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from codegen.diagnostics import Diagnostic, Span, SpecError
from codegen.editor.names import Names
from codegen.editor.source import Source, source_of
from codegen.frontend import read_op, syntax
from codegen.frontend.codes import Code
from codegen.frontend.report import Report
from codegen.frontend.samples import is_relative
from codegen.frontend.uses import beside, files_used, text_of
from codegen.ir.op import Op

_UNREADABLE = (OSError, UnicodeDecodeError)


@dataclass(frozen=True, eq=False)
class Checked:
    op: Op | None  # None if there are errors
    diagnostics: Sequence[Diagnostic]
    meanings: Mapping[Span, list[object]]


@dataclass(frozen=True)
class Project:
    """Paths are as `beside` gives them."""

    texts: Mapping[Path, str]
    folders: Sequence[Path] = ()

    def edited(self, texts: Mapping[Path, str]) -> "Project":
        return Project({**self.texts, **texts}, self.folders)

    def read(self, path: Path) -> str:
        return self.texts[path] if path in self.texts else text_of(path)

    def source(self, path: Path) -> Source:
        """A file that cannot be read is empty."""
        with suppress(*_UNREADABLE):
            return source_of(path, self.read(path))
        return source_of(path, "")

    def links(self, path: Path) -> list[tuple[syntax.Use | syntax.Backward, Path]]:
        """The lines that name another spec, each with its file."""
        spec = self.source(path).spec
        declarations = spec.declarations if spec else ()
        lines = (x for x in declarations if isinstance(x, syntax.Use | syntax.Backward))
        return [(x, beside(path, x.path)) for x in lines if is_relative(x.path, ".kdsl")]

    def used(self, path: Path) -> list[Path]:
        return files_used(path, self.read)

    def names(self, path: Path) -> Names:
        used = [self.source(x) for line, x in self.links(path) if isinstance(line, syntax.Use)]
        return Names(self.source(path), used)

    def checked(self, path: Path) -> Checked:
        texts = {}
        for file in (path, *self.used(path)):
            with suppress(*_UNREADABLE):
                texts[file] = self.read(file)
        return _checked(path, tuple(texts.items()))

    def users(self, path: Path) -> list[Path]:
        """The specs that use this one, among those that are open, beside it or in the workspace."""
        files = {*self.texts, *path.parent.glob("*.kdsl"), *self._workspace()}
        return sorted(file for file in files if path in self.used(file))

    def _workspace(self) -> Iterator[Path]:
        for root in self.folders:
            for folder, inner, files in os.walk(os.path.realpath(root)):
                inner[:] = [name for name in inner if not name.startswith(".")]
                yield from (Path(folder, name) for name in files if name.endswith(".kdsl"))


@lru_cache(maxsize=16)
def _checked(path: Path, texts: tuple[tuple[Path, str], ...]) -> Checked:
    project, meanings = Project(dict(texts)), dict[Span, list[object]]()
    try:
        op, warnings = read_op(project.read(path), None, path, Report(meanings), project.read)
    except SpecError as error:
        excused = [Code.INCOMPLETE_OP.value] * _only_defines(project.source(path))
        return Checked(None, [x for x in error.diagnostics if x.code not in excused], meanings)
    return Checked(op, warnings, meanings)


def _only_defines(source: Source) -> bool:
    """Such a file is for others to use, and needs no arguments or kernels."""
    kinds = set(map(type, source.spec.declarations if source.spec else ()))
    return syntax.Function in kinds and not kinds & {syntax.Data, syntax.Kernel, syntax.OpCall}
