"""A strategy for whole cases, the case that a seed stands for, and how a failing one shrinks."""

import json
import random
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

from tests.support.fuzz import arguments, chains, recurrences
from tests.support.fuzz.draft import Draft
from tests.support.fuzz.kernels import Kernel

_FILLS = (
    *[Kernel.anything] * 10,
    *(chains.product, chains.product, chains.attention, chains.attention),
    *(chains.decoding, chains.within_chunks, chains.across_chunks, chains.quantised),
    *(arguments.members, arguments.alone),
    *[recurrences.recurrence] * 2,
)
_MODES = ("ieee", "tf32", "tf32", "tf32x3", "bf16x3", "f16", "bf16", "fp8")
_DECLARED_IF_USED = {
    "HALF": "const HALF = 0.5",
    "gain": "in gain: f32",
    "shift": "in shift: i32",
    "option": "in option: bool",
    "blend": "def blend(p, q) = p * 0.75 + tanh(q)",
}


@dataclass(frozen=True)
class Case:
    """A spec, and how to call it."""

    text: str
    calls: list  # the sizes of each call of one compiled function
    fills: dict  # for each input, its `fill` and `limits`
    types: dict = field(default_factory=dict)
    scalars: dict = field(default_factory=dict)
    data: int = 0  # the seed of the inputs' values
    strided: bool = False
    poisoned: bool = False  # elements that nothing reads are NaN
    small_blocks: bool = False  # the reference works in many blocks, as it does at real sizes
    called: bool = False  # another op calls it
    absent: list = field(default_factory=list)
    lent: bool = False  # the results go to `out=`

    def dumps(self):
        return json.dumps(asdict(self) | {"text": self.text.splitlines()}, indent=1)

    @classmethod
    def loads(cls, text):
        fields = json.loads(text)
        return cls(**fields | {"text": "\n".join(fields["text"]) + "\n"})

    def __str__(self):
        rest = {name: x for name, x in asdict(self).items() if x and name not in ("text", "fills")}
        return f"{self.text}{rest}"


@st.composite
def cases(draw):
    draft = Draft(draw)
    how = [draft.chance(0.7), draft.chance(0.5), draft.chance(0.3)]
    data, types = draft.below(256), {"X": draft.pick("f32", draft.narrow, draft.narrow)}
    scalars = {"gain": draft.pick(0.75, -0.5, 0.0, 2.0), "shift": draft.pick(1, -2, 0, 5)}
    mode = draft.pick(*_MODES) if draft.chance(0.35) else None
    count, body = draft.pick(1, 1, 1, 1, 1, 1, 2, 2), []
    for n in range(count):
        body += draft.part(
            lambda last: Kernel(draft, last).write(draft.pick(*_FILLS)), n == count - 1
        )
    if not draft.sources or draft.generic and all(x.type != "X" for x in draft.sources):
        draft.source("x", "X" if draft.generic else "f32", ["1"], "grid")
    absent, scalars["option"] = arguments.vary(draft), draft.chance(0.5)
    words = set(re.findall(r"\w+", "\n".join([*body, *draft.declarations])))
    read = {
        size.removesuffix(" + 1").lstrip("*") for source in draft.sources for size in source.shape
    }
    sizes = {name: n for name, n in draft.sizes.items() if name in read}
    dynamic = [name for name in sizes if draft.chance(0.35)]
    lines = [*_declarations(draft, sizes, dynamic, words), *body]
    lines += [f"precision dot = {mode}"] if mode and "sum" in words else []
    if sizes and draft.chance(0.4):  # it decides which axes are held whole, and which way round
        usual = (f"{name} = {draft.pick(n or 2, 16, 128, 4096)}" for name, n in sizes.items())
        lines.append(f"bench {', '.join(usual)}")
    calls = [sizes]
    if dynamic and draft.chance(0.3):
        less = {name: min(sizes[name], draft.pick(1, 0, 2, 16)) for name in dynamic}
        calls.append(sizes | {name: n - n % 2 * (name in draft.even) for name, n in less.items()})
    return Case(
        _indented(["op fuzz {", *lines, "}"]),
        draft.shuffled(calls),
        {source.name: [source.fill, *source.limits] for source in draft.sources},
        types if draft.generic else {},
        {name: value for name, value in scalars.items() if name in words},
        data,
        *how,
        called=data % 5 == 0,
        absent=absent,
        lent=data % 7 == 0,
    )


def _declarations(draft, sizes, dynamic, words):
    lines = [f"const {name} = {n}" for name, n in draft.sizes.items() if name not in sizes]
    lines += [f"type X = f32 | {draft.narrow}"] if draft.generic else []
    lines += [f"dynamic {', '.join(dynamic)}"] if dynamic else []
    for x in draft.sources:
        shape = "][".join([x.shape[0], ", ".join(x.shape[1:])]) if x.listed else ", ".join(x.shape)
        lines.append(f"{x.role} {x.name}: {x.type}[{shape}]{x.default}")
    used = [line for word, line in _DECLARED_IF_USED.items() if word in words]
    return [*lines, *used, *draft.declarations]


def _indented(lines):
    depth, text = 0, ""
    for line in lines:
        depth -= line == "}"
        text += f"{'  ' * depth}{line}\n"
        depth += line.endswith("{")
    return text


def _property(body, database=None):
    return settings(
        database=database,
        deadline=None,
        derandomize=False,
        phases=[Phase.reuse, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )(given(cases())(body))


def _choices(seed):
    return random.Random(seed).randbytes(8192)


_drawn = []
_draw = _property(lambda case: _drawn.append(case)).hypothesis.fuzz_one_input


def case_for(seed):
    """The same case in any process, whatever ran before it."""
    _draw(_choices(seed))
    return _drawn.pop()


class _Fails(Exception):
    pass


class _OutOfTime(KeyboardInterrupt):
    """Hypothesis takes any other exception for one more failure."""


def shrink(seed, fails, seconds):
    """The smallest case for which `fails` holds that the seed's own shrinks to, in this time."""
    failing, verdicts, end = [case_for(seed)], {}, time.monotonic() + seconds

    def body(case):
        if (key := case.dumps()) not in verdicts:
            if time.monotonic() > end:
                raise _OutOfTime
            verdicts[key] = fails(case)
        if verdicts[key]:
            failing.append(case)
            raise _Fails

    test = _property(body, InMemoryExampleDatabase())
    with suppress(_Fails, _OutOfTime):
        with suppress(_Fails):
            test.hypothesis.fuzz_one_input(_choices(seed))
        test()
    return min(reversed(failing), key=lambda case: len(case.text))
