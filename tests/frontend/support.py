"""Small specs, and ways to look at what reading them gives."""

from dataclasses import fields, is_dataclass
from pathlib import Path

from codegen.diagnostics import Span, SpecError
from codegen.frontend import read_op
from codegen.frontend.parser import grammar

ROOT = Path(__file__).parents[2]
KEYWORDS = {t.pattern.value for t in grammar().terminals if t.pattern.value.isidentifier()}
SPECS = {path.stem: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("spec/*.kdsl"))}


def spec(body="y[i] = x[i, 0]", declarations="", head="i in M"):
    """An op with an input x[M, N], an output y[M] and one kernel, k."""
    return (
        f"op f {{\nin x: f32[M, N]\nout y: f32[M]\n{declarations}\n"
        f"kernel k {{\nparallel {head} {{\n{body}\n}}\n}}\n}}\n"
    )


def read(*args, **kwargs):
    return read_op(spec(*args, **kwargs))[0]


def codes(text, overrides=None):
    """The codes of a spec's errors, in order."""
    try:
        read_op(text, overrides)
    except SpecError as error:
        return [diagnostic.code for diagnostic in error.diagnostics]
    return []


def plain(item):
    """Nested lists that hold all of `item` but its spans."""
    if isinstance(item, Span):
        return None
    if is_dataclass(item):
        return [type(item).__name__, *(plain(getattr(item, x.name)) for x in fields(item))]
    return [plain(x) for x in item] if isinstance(item, tuple) else item
