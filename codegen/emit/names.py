"""Python names for a spec's names, and fresh ones that clash with none of them.

What templates define at the top of a file starts with an underscore and does not end with one.
"""

import keyword
from collections.abc import Iterable

from codegen.ir.op import Op

# Modules that generated files import, and builtins that they call. Templates use no others.
_MODULES = (
    "aiter contextlib contextvars functools helion hl importlib inspect itertools libdevice math "
    "numbers operator os re sys tl torch triton typing warnings"
)
_BUILTINS = (
    "abs all any bool callable dict enumerate float getattr globals hasattr id int isinstance "
    "len list map max min next property range repr reversed round set setattr slice sorted "
    "staticmethod str sum super tuple type zip AttributeError Exception ImportError IndexError "
    "KeyError NotImplementedError OverflowError RuntimeError TypeError ValueError"
)
# Triton's launcher mixes a kernel's parameters with these names of its own.
_LAUNCH = (
    "backend debug grid maxnreg num_ctas num_stages num_warps options params self specialization "
    "specialize_impl warmup"
)
RESERVED = frozenset(f"{_MODULES} {_BUILTINS} {_LAUNCH}".split())


def public(name: str) -> str:
    """A name as callers see it, in a signature or as a package."""
    return f"{name}_" if keyword.iskeyword(name) or name.startswith("_") else name


def safe(name: str) -> str:
    """A name that hides nothing which generated code needs.

    `given(a)` becomes `given_a`, and `k#2`, the second index of that name, `k_2`.
    """
    name = name.replace("(", "_").replace(")", "").replace("#", "_")
    return f"{name}_" if name in RESERVED else public(name)


class Names:
    """One Python scope. Every name that it gives out differs from the others."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        self._taken: set[str] = set()
        self._declared: dict[str, str] = {}
        # A name that needs no change keeps it, whatever is renamed around it.
        for name in sorted(dict.fromkeys(declared), key=lambda name: safe(name) != name):
            self._declared[name] = self.fresh(name)

    @classmethod
    def of(cls, op: Op) -> "Names":
        """The scope of an op's arguments, tensors, consts, sizes, generic types and options."""
        groups = op.params, op.tensors, op.consts, op.sizes, op.types, op.options
        return cls(x.name for xs in groups for x in xs)

    def __getitem__(self, declared: str) -> str:
        return self._declared[declared]

    def fresh(self, wanted: str) -> str:
        name, count = safe(wanted), 1
        while name in self._taken:
            count += 1
            name = safe(f"{wanted}_{count}")
        self._taken.add(name)
        return name

    def take(self, names: Iterable[str]) -> None:
        self._taken |= set(names)

    def release(self, names: Iterable[str]) -> None:
        self._taken -= set(names)

    def declare(self, name: str) -> None:
        """Adds a name that the compiler made."""
        self._declared[name] = self.fresh(name)

    def bind(self, name: str) -> None:
        """Adds, to this scope alone, a `_name` that a template defines."""
        self._declared = {**self._declared, name: name}

    def child(self) -> "Names":
        """A scope inside this one, which hides none of its names."""
        inner = Names()
        inner._taken, inner._declared = set(self._taken), self._declared
        return inner
