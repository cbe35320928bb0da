"""What templates have had to learn since the first release.

A template says that it can express a feature with the comment `{# supports: NAME #}`. Where an op
needs one that an edited copy lacks, rendering fails with an error that names the copy.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from codegen.ir.op import Op


@dataclass(frozen=True)
class Feature:
    what: str  # as the user knows it
    templates: tuple[str, ...]  # those that have to express it


_OF_CALLS = (
    "call.jinja",
    "launch.jinja",
    "library.jinja",
    "aiter_runtime.jinja",
    "reference.py.jinja",
    "__init__.py.jinja",
)

FEATURES = {
    "lazy_tensors": Feature(
        "a call on a lazily negated tensor or a zero tensor", ("launch.jinja",)
    ),
    "bounds": Feature("GENCODE_CHECK_BOUNDS", ("launch.jinja",)),
    "reference_bounds": Feature("GENCODE_CHECK_BOUNDS", ("reference.py.jinja",)),
    "out": Feature("`out=`", tuple(x for x in _OF_CALLS if x != "aiter_runtime.jinja")),
    "options": Feature("optional tensors, `given`, or a bool outside a kernel", _OF_CALLS),
    "lists": Feature("an `inout` list, or a list of any shapes", _OF_CALLS),
    "leading": Feature("leading dimensions", _OF_CALLS),
    "gradients": Feature("gradients", _OF_CALLS),
    "pipelines": Feature(
        "`backend nvidia = gluon`", ("launch.jinja", "configs.jinja", "triton_runtime.jinja")
    ),
    "sharding": Feature("a call on DTensors", ("library.jinja",)),
}


def needed(op: Op) -> Iterator[str]:
    """Those without which the op's files cannot be written."""
    if op.options or any(tensor.when for tensor in op.tensors):
        yield "options"
    if any(tensor.leading for tensor in op.tensors):
        yield "leading"
    if any(tensor.has_members for tensor in op.tensors):
        yield "lists"
    if op.gradient:
        yield "gradients"


def supported(source: str) -> set[str]:
    lists = re.findall(r"\{#-?\s*supports:([\w\s,]*?)-?#\}", source)
    return {name for names in lists for name in re.findall(r"\w+", names)}


def problem(name: str, template: str) -> str:
    return (
        f"this template cannot express {FEATURES[name].what}: delete it, or carry your edits "
        f"over to today's {template}, which `gencode new --templates` copies out"
    )
