"""Puts a syntax error into words."""

from lark import Token

from codegen.diagnostics import Span
from codegen.frontend.codes import Code
from codegen.frontend.foreign import operator_hint
from codegen.frontend.layout import span_of
from codegen.frontend.report import listing, prose, suggest

# How each kind of line is written, by its first word.
DECLARATIONS = {
    "const": "const C = 64",
    "type": "type X = f32 | bf16",
    "in": "in a, b: f32[M, N]",
    "inout": "inout s: f32[M]",
    "out": "out y: f32[M, N]",
    "tmp": "tmp t: f32[M]",
    "dynamic": "dynamic M, N",
    "def": "def f(a, b) = a + b",
    "kernel": "kernel name { ... }",
    "use": 'use "name.kdsl"',
    "grad": "grad q, k, v",
    "backward": 'backward "name.kdsl"',
    "require": "require N % 8 == 0",
    "precision": "precision dot = bf16x3 | tf32",
    "tolerance": "tolerance abs = 1e-3, rel = 1e-3",
    "test": "test M = 5, N = 7",
    "bench": "bench M = 4096, N = 4096",
    "sample": 'sample x = 0.1 * normal` or `sample "samples.py"',
    "schedule": "schedule name on sm90 when M < 8 { tile n = 16, warps = 4 }",
    "backend": "backend nvidia = triton",
    "leaderboard": 'leaderboard "name" on H100 { data = a, b }',
}
STATEMENTS = {
    "parallel": "parallel m in M, n in N by 64 { ... }",
    "for": "for c in lo .. hi { ... }",
    "axis": "axis i, j in lo .. hi by 64 split 4",
    "var": "var s = 0",
}
_FORMS = {"op": "op name { ... }", **DECLARATIONS, **STATEMENTS}

RESERVED = frozenset(
    ["op", "const", "type", "in", "out", "tmp", "inout", "dynamic", "def", "kernel", "parallel"]
    + ["for", "axis", "var", "by", "split", "auto", "when", "and", "or", "not"]
)

_TERMINALS = {
    "NAME": "a name",
    "STRING": "a string",
    "EQUAL": "`=`",
    "COLON": "`:`",
    "COMMA": "`,`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "LPAR": "`(`",
    "LSQB": "`[`",
    "LBRACE": "`{`",
    "VBAR": "`|`",
    "IN": "`in`",
    "ON": "`on`",
    "OP": "`op`",
    "NEWLINE": "the end of the line",
    "$END": "the end of the file",
}
_KEYWORD_OF = {"CONST": "a declaration", "VAR": "a statement", "NUMBER": "an expression"}


def describe(
    line: list[Token], fault: int, accepted: set[str], unclosed: int
) -> tuple[Code, Span, str, str]:
    """`line` is a statement, and `line[fault]` the token that is not among those `accepted`.

    `unclosed` is how many more `{` than `}` the file has.
    """
    token, first, hint = line[fault], line[0], operator_hint(line, fault)
    if token.type == "BROKEN":
        shown = f"`{token}`" if token.isprintable() else f"U+{ord(token):04X}"
        remedy = hint or "outside comments and strings, a spec is plain ASCII"
        remedy = "it means nothing in a spec" if token.isascii() and not hint else remedy
        return Code.STRAY_CHARACTER, span_of(token), f"unexpected character {shown}", remedy
    word = _reserved_as_name(line, fault, accepted)
    if word:
        remedy = f"choose another name, such as `{word}_`"
        return Code.RESERVED_WORD, span_of(word), f"`{word}` is a reserved word", remedy
    found = f"`{token}`" if token and token.type != "STRING" else _TERMINALS[token.type]
    message = f"expected {_expected(accepted)}, found {found}"
    if unclosed:
        more, fewer = ("{", "}") if unclosed > 0 else ("}", "{")
        remedy = f"the file has {abs(unclosed)} more `{more}` than `{fewer}`"
    elif hint and accepted & {"NUMBER", "TIMES"}:  # in an expression
        remedy = hint
    else:
        remedy = _remedy(first, token, accepted)
    return Code.SYNTAX, span_of(token), message, remedy


def _reserved_as_name(line: list[Token], fault: int, accepted: set[str]) -> Token | None:
    if fault < 2 <= len(line) and line[0] in RESERVED and line[1].type in ("EQUAL", "LSQB"):
        return line[0]
    needs_name = "NAME" in accepted and "NUMBER" not in accepted and fault > 0
    return line[fault] if needs_name and line[fault] in RESERVED - {"in"} else None


def _expected(accepted: set[str]) -> str:
    for terminal, phrase in _KEYWORD_OF.items():
        if terminal in accepted:
            return phrase
    if "TIMES" in accepted:
        accepted = accepted - {"LPAR", "LSQB", "VBAR"}
    phrases = [phrase for terminal, phrase in _TERMINALS.items() if terminal in accepted]
    return prose(["an operator"] * ("TIMES" in accepted) + phrases)


def _remedy(first: Token, token: Token, accepted: set[str]) -> str:
    if "$END" in accepted:
        return "a file holds one `op`, and everything else goes inside it"
    if "OP" in accepted:
        return f"a spec has the form `{_FORMS['op']}`"
    if "CONST" in accepted:
        if token in STATEMENTS:
            return f"`{token}` belongs inside a kernel"
        return suggest(token, DECLARATIONS, f"one starts with {listing(DECLARATIONS)}")
    after_name = accepted == {"EQUAL", "LSQB"}
    if first in DECLARATIONS and ("VAR" in accepted or after_name):
        return f"`{first}` belongs in the op, outside its kernels"
    if first.type == "LEADER":
        return "an op is called as `a, b = name(x, w, eps = 1e-5)`, on whole tensors and scalars"
    if first.type != "NAME" and first in _FORMS:
        return f"the form is `{_FORMS[first]}`"
    if token == "+=":
        return "`+=` adds to an element of a tensor; for a var, write `s = s + ...`"
    if token.type == "NEWLINE" and "NUMBER" in accepted:
        return "to continue a line, put the expression in `( )`"
    usual = "the forms are `name = value` and `y[i, j] = value`"
    if after_name:
        return suggest(first, STATEMENTS, usual)
    return "check the brackets and operators up to here" if first is not token else usual
