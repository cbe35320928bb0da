"""What the templates need to run one of the kernels that check bounds."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Generic, TypeVar

from codegen.diagnostics import Span
from codegen.emit.host import Host
from codegen.ir.checks import Check, Site
from codegen.ir.maths import Load

Printed = TypeVar("Printed")


@dataclass(frozen=True)
class Checker(Generic[Printed]):
    kernel: Printed  # a launch, or a function of the reference
    report: str
    sites: list[str]  # for `_raise_strays`


def describe_check(check: Check, kernel: Printed, host: Host) -> Checker[Printed]:
    def size(site: Site) -> object:
        listed = isinstance(site.size, Load) and site.element.tensor.sizes
        return f'"{listed.name}[...]"' if listed else host.code(site.size)

    sites = [
        f'({_place(site.span)!r}, "{site.element.tensor.name}", {site.dim}, {size(site)})'
        for site in check.sites
    ]
    return Checker(kernel, host.names[check.report.name], sites)


def _place(span: Span) -> int | str:
    return f"line {span.line} of {PurePosixPath(span.file).name}" if span.file else span.line
