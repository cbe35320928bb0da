"""Reads a spec and the files that it uses, each of them once."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from codegen.diagnostics import Diagnostic, Span, render, split_lines
from codegen.frontend import limits, syntax
from codegen.frontend.check import check
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.exports import Module, export
from codegen.frontend.parser import grammar, parse
from codegen.frontend.report import Report
from codegen.frontend.samples import is_relative
from codegen.ir.maths import Number
from codegen.ir.op import Op

SPEC_FOLDER = Path("spec")

_NAMING = ("use", "backward")  # the lines that name a file
_BYTES = 4 * limits.CHARACTERS + 4  # more of UTF-8 is past the limit, whatever it holds


def beside(spec: Path, name: str) -> Path:
    """The file that a spec's `use` names. Two ways to one folder give the same path."""
    path = spec.parent.joinpath(*PureWindowsPath(name).parts)
    return Path(os.path.realpath(path.parent), path.name)


@lru_cache(maxsize=256)
def _names_used(text: str) -> list[str]:
    if not any(word in text for word in _NAMING) or len(text) > limits.CHARACTERS:
        return []
    tokens = list(grammar().lex("\n".join(split_lines(text))))
    pairs = zip(tokens, tokens[1:], strict=False)
    names = [name[1:-1] for word, name in pairs if word in _NAMING and name.type == "STRING"]
    return [name for name in names if is_relative(name, ".kdsl")]


def stand_in(text: str) -> Path:
    """For a spec without a file: in the current folder, or in `spec/` if what it uses is there."""
    here, usual = Path("-"), SPEC_FOLDER / "-"
    first = _names_used(text)[:1]
    there = any(
        os.path.isfile(beside(usual, x)) and not os.path.isfile(beside(here, x)) for x in first
    )
    return usual if there else here


def files_used(spec: Path, read: Callable[[Path], str]) -> list[Path]:
    """The files that a spec uses, directly or not, with those that are missing or faulty."""
    found = [beside(spec, spec.name)]
    for path in found:
        with suppress(OSError, UnicodeDecodeError):
            named = (beside(path, name) for name in _names_used(read(path)))
            found += [x for x in dict.fromkeys(named) if x not in found]
            del found[limits.FILES + 2 :]
    return found[1:]


def text_of(path: Path) -> str:
    """Of a used file, or enough of it to pass the limit. Raises OSError or UnicodeDecodeError."""
    if path.exists() and not path.is_file():
        raise OSError(0, "It is not a plain file")
    with path.open("rb") as file:
        data = file.read(_BYTES)
    return data.decode("utf-8-sig", "replace" if len(data) == _BYTES else "strict")


def rendered(diagnostics: Iterable[Diagnostic], text: str, path: Path, label: str) -> str:
    """A used file is named as its user is: by a path, which may follow a revision."""
    texts, shown = {"": text}, []
    folder = label.removesuffix(path.name) if label.endswith(path.name) else ""
    for diagnostic in diagnostics:
        if (file := diagnostic.span.file) not in texts:
            texts[file] = text_of(beside(path, file))
        shown.append(render(diagnostic, texts[file], folder + file if file else label))
    return "\n".join(shown)


class Reader:
    """A span in a used file names it by its path from the spec's folder."""

    def __init__(
        self,
        path: Path,
        overrides: Mapping[str, Number],
        report: Report,
        read: Callable[[Path], str],
    ) -> None:
        self._overrides, self._report, self._text_of = overrides, report, read
        self._open = [beside(path, path.name)]  # each uses the next
        self._read: dict[Path, Module] = {}
        self._lengths: dict[Module, int] = {}
        self._characters = 0

    def read(self, text: str) -> Op:
        self._characters = len(text)
        op = self._module(text).op
        return replace(op, used=tuple(module.op for module in self._read.values()))

    def _module(self, text: str) -> Module:
        report = self._report
        spec = parse(text, report)
        errors = report.errors
        used = [self._use(line) for line in spec.all(syntax.Use)]
        backward = [self._use(line) for line in spec.all(syntax.Backward)[:1]]
        if report.errors > errors:  # any name might have come from there
            report.finish()
        modules = list(dict.fromkeys(filter(None, used)))
        shifts = spec.shifts or any(module.shifts for module in modules)
        context = replace(Context.of_op(report), shifts=shifts)
        written_out = self._written_out(spec, len(text), modules)
        op = check(spec, self._overrides, modules, context, *(x.op for x in backward if x))
        module = export(op, context)
        self._lengths[module] = written_out
        return module

    def _written_out(self, spec: syntax.Spec, length: int, used: list[Module]) -> int:
        """Its characters, and for each call those of the op. Calls of calls multiply them."""
        lengths = {module.op.name: self._lengths[module] for module in used}
        for call in spec.all(syntax.OpCall):
            length += lengths.get(call.name.text, 0)
            if length > limits.CHARACTERS:
                message = (
                    f"with its calls written out, the op passes {limits.CHARACTERS} characters"
                )
                self._report.stop(Code.TOO_MUCH_WORK, call.span, message, "make fewer calls")
        return length

    def _use(self, line: syntax.Use | syntax.Backward) -> Module | None:
        if not is_relative(line.path, ".kdsl"):
            message = "a used file is a `.kdsl` file, named relative to the spec"
            remedy = f'write `{type(line).__name__.lower()} "name.kdsl"`'
            self._report.add(Code.BAD_USE, line.span, message, remedy)
            return None
        path = beside(self._open[-1], line.path)
        if path in self._open:
            circle = [*self._open[self._open.index(path) :], path]
            message = f"a file uses itself: {' -> '.join(map(self._name, circle))}"
            remedy = "move what they share into a file that uses neither"
            self._report.add(Code.CIRCULAR, line.span, message, remedy)
            return None
        if path not in self._read and (text := self._text(path, line)) is not None:
            self._open.append(path)
            with self._report.within(self._name(path)):
                self._read[path] = self._module(text)
            self._open.pop()
        return self._read.get(path)

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._open[0].parent)).as_posix()

    def _text(self, path: Path, line: syntax.Use | syntax.Backward) -> str | None:
        try:
            text = self._text_of(path)
        except UnicodeDecodeError:
            problem, remedy = "it is not UTF-8", "save it as UTF-8"
        except OSError as error:
            problem = str(error.strerror).lower()
            remedy = "give its path from the folder of the file that uses it"
        else:
            self._admit(text, line.span)
            return text
        self._report.add(Code.BAD_USE, line.span, f"cannot read {line.path}: {problem}", remedy)
        return None

    def _admit(self, text: str, span: Span) -> None:
        self._characters += len(text)
        if self._characters > limits.CHARACTERS:
            message = f"the spec and the files that it uses pass {limits.CHARACTERS} characters"
            self._report.stop(Code.TOO_LARGE, span, message, "use fewer files, or smaller ones")
        if len(self._read) + len(self._open) > limits.FILES:
            message = f"a spec may use at most {limits.FILES} files, directly or through others"
            self._report.stop(Code.TOO_LARGE, span, message, "merge some of them")
