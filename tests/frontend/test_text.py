"""Layout, comments, keywords and recovery from syntax errors."""

import re

import pytest

from codegen.diagnostics import SpecError
from codegen.frontend import read_op
from codegen.frontend.syntax_errors import RESERVED
from tests.frontend.support import KEYWORDS, SPECS, codes, plain, read, spec

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("  ", "\t"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no indentation": lambda text: re.sub(r"(?m)^ +", "", text),
    "no final newline": str.rstrip,
    "no-break spaces": lambda text: text.replace(" in ", "\u00a0in\u00a0"),
    "brace below": lambda text: text.replace(" {\n", "\n{\n"),
    "a last comment": lambda text: text + "# café 数据 🙂",
}


@pytest.mark.parametrize("change", SAVED_AS)
@pytest.mark.parametrize("name", ["attention", "deltanet_h", "deltanet_o", "mla_decode", "moe"])
def test_how_a_file_is_saved_changes_nothing(name, change):
    assert plain(read_op(SAVED_AS[change](SPECS[name]))[0]) == plain(read_op(SPECS[name])[0])


@pytest.mark.parametrize("name", SPECS)
def test_the_example_specs_have_no_warnings(name):
    assert read_op(SPECS[name])[1] == []


def test_a_statement_continues_in_brackets_and_after_a_comma():
    broken = read("y[\ni] = (x[i,\n0,] +  # plus\n\n1)", "in a,\nb: f32[M]")
    joined = read("y[i] = x[i, 0] + 1  # plus", "in a, b: f32[M]")
    assert plain(broken) == plain(joined)


def test_a_range_needs_no_spaces():
    assert plain(read(head="i in 1..M")) == plain(read(head="i in 1 .. M"))


def test_comments_go_with_their_statement():
    body = "# one\n# tva\u030a\na = 1  # three\nfor c in N {  # loop\n y[i] = a\n # left over\n}"
    op = read_op("# the op\n" + spec(body, "# above\nin w: f32[N]  # beside"))[0]
    let, loop = op.kernels[0].body
    assert (op.comment, op.tensors[2].comment) == ("the op", "above\nbeside")
    assert (let.comment, loop.comment, loop.body[0].comment) == ("one\ntvå\nthree", "loop", "")


def test_a_comment_cannot_start_a_new_line():
    (store,) = read("y[i] = 1  # a\x0cb\u2028c\x00d\x85e").kernels[0].body
    assert store.comment == "a b c d e"


@pytest.mark.parametrize(
    "word", sorted(KEYWORDS - RESERVED) + ["sum", "f32", "inf", "positions", "tile", "lambda"]
)
def test_other_words_are_free_to_be_names(word):
    value = read(f"{word} = 2\ny[i] = {word} * 3").kernels[0].body[1].value
    assert value.value == 6
    tensor = read(f"{word}[i] = 1\ny[i] = 1", f"out {word}: f32[M]\ntest M = 1, N = 2").tensors[2]
    assert tensor.name == word
    assert (
        read(declarations=f"in w: f32[{word}]\ntest {word} = 3, M = 1, N = 2").tests[0].sizes[word]
    )


@pytest.mark.parametrize("word", sorted(RESERVED))
def test_reserved_words_are_not(word):
    assert word in KEYWORDS
    assert codes(spec(f"{word} = 2\ny[i] = 1")) == ["E003"]


def test_a_misplaced_string_is_not_echoed():
    with pytest.raises(SpecError, match="found a string$"):
        read('y[i] = "\x1b[2J"')


def test_a_broken_statement_causes_no_further_errors():
    assert codes(spec("a = 1 +\ny[i] = a")) == ["E001"]
    assert codes(spec("y[i] = (x[i, 0]")) == ["E001"]
    assert codes(spec("y[i] = w[K]", "in w f32[K]\nout z: f32[K] 0\ntest K = 1, M = 1, N = 1")) == [
        "E001",
        "E001",
    ]
    assert codes(spec(declarations="schedule k { tile i = 4 }", head="i M")) == ["E001"]
