"""Reads the patterns: folders under `aiter/` in a template folder. See docs/backends.md."""

import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from codegen.diagnostics import Diagnostic, Span, SpecError
from codegen.frontend import read_op
from codegen.ir.maths import Store
from codegen.ir.op import Op
from codegen.ir.walk import stores
from codegen.library.definitions import covers


@dataclass(frozen=True)
class Pattern:
    folder: Path
    call: str  # the library's function, for messages
    needs: tuple[str, ...]  # features that an op must have to be compared at all; `a|b` is either
    archs: tuple[str, ...]
    modules: tuple[str, ...] = ()  # the library's modules that the call template uses
    names: tuple[str, ...] = ()  # and what it needs of the top one
    partial: bool = False  # whether it may match a part of a stored value
    optional: tuple[str, ...] = ()  # inputs that a spec may leave out, as if they were 1
    prepared: tuple[str, ...] = ()  # inputs that must pass through `prepare`

    @property
    def name(self) -> str:
        return self.folder.name

    def forms(self) -> Iterator[Op]:
        """The ways to write it, one for each .kdsl file. Each is parsed when it is reached."""
        for path in sorted(self.folder.glob("*.kdsl")):
            yield _form(path.read_text(encoding="utf-8-sig"), f"{self.name}/{path.name}")


def find_patterns(folders: Iterable[Path]) -> list[Pattern]:
    """By name. A pattern in an earlier folder hides one of its name in a later."""
    paths: dict[str, Path] = {}
    for folder in folders:
        for path in folder.glob("aiter/*/pattern.toml"):
            paths.setdefault(path.parent.name, path)
    return [_pattern(paths[name]) for name in sorted(paths)]


def result_of(form: Op) -> Store:
    return stores(form.kernels[0])[0]


def _pattern(path: Path) -> Pattern:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        fields = {key: tuple(x) if isinstance(x, list) else x for key, x in table.items()}
        return Pattern(path.parent, **fields)  # type: ignore[arg-type]
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise _faulty(f"{path.parent.name}/{path.name}", str(error)) from error


@cache
def _form(text: str, name: str) -> Op:
    try:
        form, _ = read_op(text)
    except SpecError as error:
        raise _faulty(name, f"line {error}".splitlines()[0]) from error
    kernel = form.kernels[0]
    single = len(form.kernels) == 1 and len(stores(kernel)) == 1 and not kernel.positions
    if not (single and covers(result_of(form)) and not result_of(form).add):
        raise _faulty(name, "it must be one kernel, with one `=` store to all of its output")
    return form


def _faulty(name: str, problem: str) -> SpecError:
    message = f"the pattern aiter/{name} cannot be used: {problem}"
    return SpecError([Diagnostic("E903", message, Span(), "correct the pattern, or remove it")])
