"""Remedies for what other languages have and this one lacks. Each keeps the writer's meaning."""

import re
from collections.abc import Iterable

from lark import Token

_CHARACTERS = {
    "&&": "write `and`",
    "||": "write `or`",
    "!": "write `(not a)`, or `a != b`",
    ".": "there are no methods or modules: write `exp(x)`, and subscripts for a transpose",
    ";": "put each statement on a line of its own",
    "@": "write a matrix product as `sum(k: a[m, k] * b[k, n])`",
    "?": "write `where(condition, a, b)`",
    "'": "write a string between double quotes",
    '"': "close the string on the same line",
    "\\": "to continue a line, put the expression in `( )`",
}
_INTEGER = re.compile(r"0[xX](_?[\da-fA-F])+|0[bB](_?[01])+|0[oO](_?[0-7])+|[1-9]\d*(_\d+)+")

# Functions whose names are near a builtin of another meaning, with the same value if it is short.
_FUNCTIONS = {
    "argmin": "`argmax(d: -x)`",
    "softmin": "`softmax(d: -x)`",
    "log10": "`log(x) / log(10)`",
    "exp10": "`10.0 ** x`",
    "expm1": "`exp(x) - 1`, which is less exact near 0",
    "erfc": "`1 - erf(x)`, which is less exact for a large `x`",
    "tan": "`sin(x) / cos(x)`",
    "sign": "`where(x > 0, 1, where(x < 0, -1, 0))`",
    "logsigmoid": "`-softplus(-x)`",
    "log_softmax": "`x - logsumexp(d: x)`",
    "relu": "`max(x, 0)`",
    **dict.fromkeys(("softsign", "logaddexp", "cummax", "cummin", "sqr", "cbrt", "selu"), ""),
    **dict.fromkeys(("argsort", "atan", "tand", "log1m", "fdiv", "idiv"), ""),
}


def operator_hint(line: list[Token], fault: int) -> str | None:
    """For a statement that stops parsing at `line[fault]`."""
    token, before, after = line[fault], line[:fault], line[fault + 1 :]
    if before and _touch(before[-1], token):
        if _INTEGER.fullmatch(joined := before[-1] + token):
            return f"integers are plain decimal or hexadecimal: write `{int(joined, 0)}`"
        if joined in _CHARACTERS:
            return _CHARACTERS[joined]
    if after and _touch(token, after[0]) and token + after[0] in _CHARACTERS:
        return _CHARACTERS[token + after[0]]
    return _CHARACTERS.get(token)


def function_hint(word: str) -> str:
    """For an unknown name that is a function elsewhere. Empty for any other."""
    if word not in _FUNCTIONS:
        return ""
    return f"write {_FUNCTIONS[word]}" if _FUNCTIONS[word] else "write it out in a `def`"


def possible_typos(word: str, builtins: Iterable[str]) -> list[str]:
    """A builtin with a letter more or less at an end, or two anywhere, is another function."""
    word = word.lower()
    near = [name for name in builtins if abs(len(name) - len(word)) <= 1]
    return [name for name in near if name == word or not (name in word or word in name)]


def _touch(first: Token, second: Token) -> bool:
    return first.end_pos == second.start_pos
