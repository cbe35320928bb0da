"""The run-time code that each kind of file is linked against, read from `codegen/runtime`."""

import ast
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from codegen.emit.dialect import Dialect
from codegen.emit.parts import rows
from codegen.emit.specialise import specialise
from codegen.runtime import printed

FOLDER = Path(printed.__file__).parent
CONTROLS = "__gencode__"


@dataclass(frozen=True)
class Kind:
    """Of a generated file. It holds its run-time code in the order of these modules."""

    modules: tuple[str, ...]
    dialect: str | None = None  # the template that spells device functions
    controlled: tuple[str, ...] = ()  # a file that uses one of these names gets `__gencode__`


_CALL = (
    "checks",
    "bounds",
    "memory",
    "forms",
    "lists",
    "results",
    "targets",
    "operators",
    "gradients",
    "sharding",
    "replacing",
)
_DEVICE = ("dots", "nibbles", "elementwise")
_CHOICE = ("vetting", "configs", "model", "gpu")
_LAUNCH = ("direct", "descriptors", "wide", "launch", "lending")
_HOST = (*_LAUNCH, *_CHOICE, *_CALL, "submission", "interpreter", "controls")
_TRITON = ("triton_device", *_DEVICE, "triton_launch", *_HOST)
_GLUON = ("gluon_names", "gluon_device", "gluon_launch", *_TRITON)
_HELION = ("helion_device", *_DEVICE, "helion_launch", *_HOST)
_PATTERNS = ("aiter_mla", "aiter_mla_kernels", "aiter_moe", "aiter_norm")
_AITER = ("aiter_library", *_PATTERNS, "aiter_weights")

# By the template that lays the file out. A submission is of the kind of its back end's file.
KINDS = {
    "__init__.py.jinja": Kind(("package", *_CALL)),
    "reference.py.jinja": Kind(
        ("arrays", "codes", "folds", "tracing", *_CALL, "reference_controls"),
        None,
        ("_Array", "_array"),
    ),
    "triton_kernel.py.jinja": Kind(_TRITON, "triton_dialect.jinja", ("_Launch",)),
    "helion_kernel.py.jinja": Kind(_HELION, "helion_dialect.jinja", ("_Launch",)),
    "gluon_kernel.py.jinja": Kind(_GLUON, "triton_dialect.jinja", ("_Launch",)),
    "aiter_kernel.py.jinja": Kind((*_AITER, *_TRITON), "triton_dialect.jinja", ("_Launch",)),
}


def facts_of(context: Mapping[str, Any]) -> dict[str, object]:
    """The values of `runtime/facts.py` that follow from what a template is given.

    They suit its companions too: the code for a fact that holds serves where it does not.
    """
    facts = _own_facts(context)
    for other in map(_own_facts, context.get("companions", ())):
        facts["_IN_SEQUENCE"] &= other.pop("_IN_SEQUENCE")
        facts["_MODES"] = tuple(sorted({*facts["_MODES"], *other["_MODES"]}))
        facts |= {name: True for name, value in other.items() if value is True}
    return facts


def _own_facts(context: Mapping[str, Any]) -> dict[str, Any]:
    op, launches = context["op"], context.get("launches", ())
    checks = [check.kernel for launch in launches for check in launch.checks]
    wide = [other for launch in launches if launch.wide for other in launch.wide.launches]
    pipelines = any(launch.pipeline for launch in launches)
    return {
        "_OP_NAME": op.name,
        "_GRADED": ", ".join(op.graded),
        "_HAS_GRADIENTS": bool(op.graded),
        "_PREPARE": route.prepare if (route := context.get("route")) else "",
        "_HAS_LISTS": any(x.listed for x in op.tensors),
        "_HAS_INOUT": any(x.inout for x in op.tensors),
        "_HAS_ABSENT": "options" in op.features,
        "_HAS_MEMBERS": "lists" in op.features,
        "_HAS_INTEGERS": any(x.python_type == "int" for x in op.scalars),
        "_HAS_CHECKS": bool(checks) or any(x.checks for x in context.get("kernels", ())),
        "_HAS_PRODUCTS": bool(context.get("modes")),
        "_HAS_PIPELINES": pipelines,
        "_HAS_BLOCKS": pipelines or any(x.source.blocks for x in (*launches, *checks, *wide)),
        "_HAS_COPIES": pipelines or any("tma" in x.defaults for x in (*launches, *wide)),
        "_HAS_CODES": op.has_codes,
        "_IN_SEQUENCE": len(launches) > 1,
        "_OVERLAPS": len(launches) > 1 or bool(wide),
        "_CALLS_LIBRARY": bool(context.get("route")),
        "_IS_SUBMISSION": "board" in context,
        "_MODES": tuple(sorted(context.get("modes", ()))),
    }


@dataclass(frozen=True)
class Module:
    definitions: dict[str, str] = field(default_factory=dict)  # with the comments above them
    imports: dict[str, list[str]] = field(default_factory=dict)  # by the name that they bind


@cache
def module(name: str) -> Module:
    source = (FOLDER / f"{name}.py").read_text(encoding="utf-8")
    lines, found = source.splitlines(keepends=True), Module()
    for node in ast.parse(source).body:
        match node:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                for alias in aliases if not origin.startswith("from codegen") else ():
                    bound = alias.asname or alias.name.partition(".")[0]
                    line = f"{origin}import {ast.unparse(alias)}\n"
                    found.imports.setdefault(bound, []).append(line)
            case (
                ast.FunctionDef(name=defined)
                | ast.ClassDef(name=defined)
                | ast.Assign(targets=[ast.Name(id=defined)])
                | ast.AnnAssign(target=ast.Name(id=defined), value=ast.expr())
            ) if defined.startswith("_"):
                start, stop = rows(node).start, rows(node).stop
                while lines[start - 1].startswith("#"):
                    start -= 1
                found.definitions[defined] = "".join(lines[start:stop])
    return found


class Runtime:
    """The definitions that one file can draw on."""

    def __init__(self, kind: Kind, facts: Mapping[str, Any], dialect: Dialect | None) -> None:
        self.kind, self.facts, self._dialect = kind, dict(facts), dialect
        self._homes = {name: m for m in map(module, kind.modules) for name in m.definitions}

    @property
    def names(self) -> list[str]:
        """In the order in which a file holds them."""
        return [*self._homes, *self.facts]

    def text(self, name: str) -> str:
        if name in self.facts:
            return f"{name} = {printed.literal(self.facts[name])}\n"
        if name in printed.TABLES:
            return f"{name} = {printed.TABLES[name]()}\n"
        source = self._homes[name].definitions[name]
        if taken := self._taken(name):
            source = re.sub(rf"(?<![\w.]){taken}\.(?=\w)", f"_{taken}.", source)
        facts = {fact: value for fact, value in self.facts.items() if fact in source}
        if not re.search(r"\bd\.", source):
            return _specialised(source, repr(facts), None, ())
        absent = () if "fp8" in self.facts["_MODES"] else ("FP8",)
        return _specialised(source, repr(facts), self._dialect, absent * (name != "_as_fp8"))

    def imports(self, name: str) -> Mapping[str, list[str]]:
        """Those of the module that defines a name."""
        found = self._homes[name].imports if name in self._homes else {}
        taken = self._taken(name)
        return found | {f"_{taken}": [f"import {taken} as _{taken}\n"]} if taken else found

    def _taken(self, name: str) -> str | None:
        """A standard module that has the op's name, under which callers must find the op."""
        op, home = self.facts["_OP_NAME"], self._homes.get(name)
        plain = home and home.imports.get(op) == [f"import {op}\n"]
        return op if plain and op in sys.stdlib_module_names else None


@lru_cache(maxsize=4096)
def _specialised(source: str, facts: str, dialect: Dialect | None, absent: tuple[str, ...]) -> str:
    return specialise(source, ast.literal_eval(facts), dialect, absent)
