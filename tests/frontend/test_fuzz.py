"""Any text gives an op or located errors, never a traceback. FUZZ_ROUNDS=100000 runs for longer."""

import os
import random
import re

import pytest

from codegen.diagnostics import SpecError, render, split_lines
from codegen.frontend import read_op
from codegen.frontend.builtins import CALLABLE
from codegen.ir.maths import Index
from codegen.ir.operators import AXIS_FUNCTIONS
from codegen.ir.walk import find, map_kernel, rewriter, roots
from tests.frontend.support import ROOT, SPECS, spec

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
FAULTS = [p.read_text(encoding="utf-8") for p in sorted(ROOT.glob("tests/frontend/faults/*.kdsl"))]
CORPUS = [*SPECS.values()] * 10 + [text.partition("\n#>")[0] for text in FAULTS]
PIECE = re.compile(r"#.*|\w+|\n|[^\w\s]+| +")
PIECES = sorted({piece for text in CORPUS for piece in PIECE.findall(text)})
ODD = [*'{}()[],:="\n\r\t\x00\\#é٣\ufeff\u2028\ud800', "..", "+=", "1e999", "0", "-", "auto"]
NUMBERS = ["0", "1", "2", "63", "-1", "0.5", "1e38", "inf", "true", "2147483648", "2 ** 62"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<", "==", "and", "or"]


def mutated(rng):
    pieces = PIECE.findall(rng.choice(CORPUS))
    for _ in range(rng.choice([1, 1, 2, 3, 10])):
        at, length = rng.randrange(len(pieces) + 1), rng.choice([0, 1, 1, 1, 5, 40])
        source = rng.randrange(len(pieces) + 1)
        copied = pieces[source : source + rng.choice([1, 10])]
        pieces[at : at + length] = rng.choice([[], [rng.choice(PIECES)], [rng.choice(ODD)], copied])
    return "".join(pieces)


def renamed(rng):
    """Swaps names and numbers for each other, which mostly still parses."""
    pieces = PIECE.findall(rng.choice(CORPUS))
    places = [k for k, piece in enumerate(pieces) if piece.isalnum() and len(piece) < 3]
    for at in rng.sample(places, min(len(places), rng.choice([1, 2, 6]))):
        pieces[at] = rng.choice([pieces[rng.choice(places)], rng.choice(NUMBERS)])
    return "".join(pieces)


def expression(rng, names, depth=3):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(rng.choice([NUMBERS, names]))
    a, b, c = (expression(rng, names, depth - 1) for _ in range(3))
    forms = [f"({a} {rng.choice(OPERATORS)} {b})"] * 4 + [f"(-{a})", f"(not {a})", f"g({a}, {b})"]
    forms += [f"{rng.choice(sorted(CALLABLE))}({a})", f"where({a}, {b}, {c})", f"cdiv({a}, {b})"]
    if "i" in names:
        forms += [f"{rng.choice(list(AXIS_FUNCTIONS))}(d: {a})", f"top(d: {a}, {b})"]
        forms += [f"x[i32({a}), d]", f"s[i64({a})]"]
    return rng.choice(forms)


def generated(rng):
    """Random expressions in every place that takes one."""

    def some(names, usual):
        return expression(rng, names.split()) if rng.random() < 0.25 else usual

    declarations = (
        f"const A = {some('2', '4')}\ndef g(a, b) = {some('a b A', 'a + b')}\n"
        f"inout s: i64[{some('A M', 'M')}]\nin n: i32 = {some('A N', '1')}\n"
        f"require {some('A N n', '1')}\ntest M = {some('A', '9')}, N = 2147483647\n"
        f"tolerance abs = {some('A', '0')} when {some('A n', '1')}"
    )
    inner = "i d c u v A N"
    body = (
        f"axis d in {some('N n', 'N')}\nvar u = {some('i d', '0')}\nvar v = 0\n"
        f"for c in {some('i u', 'N')} {{\nv = {some(inner, 'u')}\n"
        f"for e in {some(inner, '2')} {{ u = {some(inner, 'u + c')} }}\n"
        f"s[i + {some(inner, 'c')}] = {some(inner, '1')}\n}}\ny[i] = max(d: {some('i u v', 'v')})"
    )
    return spec(body, declarations, f"i in M by {some('A', '8')}")


def noise(rng):
    return "op f {" * rng.randrange(2) + " ".join(
        rng.choices(PIECES + ODD * 9, k=rng.randrange(40))
    )


def check(text):
    try:
        op, diagnostics = read_op(text)
    except SpecError as error:
        diagnostics = error.diagnostics
        assert diagnostics
    else:
        for kernel in op.kernels:
            assert map_kernel(kernel, rewriter()) == kernel
            indices = find(Index, *roots(kernel))
            assert len({index.order for index in indices}) == len(indices)
    for diagnostic in diagnostics:
        assert 1 <= diagnostic.span.line <= len(split_lines(text))
        assert diagnostic.remedy
        assert "^" in render(diagnostic, text, "f.kdsl").encode().decode()


@pytest.mark.parametrize("make", [mutated, renamed, generated, noise])
def test_no_text_gives_a_traceback(make):
    for seed in range(ROUNDS):
        text = make(random.Random(seed))
        try:
            check(text)
        except Exception as error:
            error.add_note(f"seed {seed}: {text!r}")
            raise
