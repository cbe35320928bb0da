"""`gencode fmt` gives one layout, and changes nothing that the compiler reads."""

import random
import re
from pathlib import Path

import pytest

from codegen.frontend import read_op
from codegen.frontend.formatting import formatted
from codegen.frontend.parser import lexed
from codegen.records.fingerprint import fingerprint
from tests.frontend.support import ROOT
from tests.support.command import gencode
from tests.support.fuzz.cases import case_for

UNTIDY = """

#  above the op\t
op   f
{

in x ,w:f32[ * M,N ]   # first
      inout s :f32 [M]# second



in eps:f32=-1e-6
 use"a.kdsl"
def g (a,b)=- a**-b - ~ 1+( not(a) )
t,u=h (x,eps=1)
kernel k { # on the brace
parallel m in 1 ..M by 4,
(i,j) in positions (x,m){
# alone
y[m]+=sum (n,d:x[m,n]*(a
-b)) when m<<1<3
z=where(
a,  # inside
b,
)

# last

}}
kernel e{parallel{ }}
schedule k on sm90{
tile m=4,
warps=2,
}
}
# after"""
TIDY = """\
#  above the op
op f {
  in    x, w: f32[*M, N]  # first
  inout s: f32[M]         # second

  in  eps: f32 = -1e-6
  use "a.kdsl"
  def g(a, b) = -a ** -b - ~1 + (not (a))
  t, u = h(x, eps = 1)
  kernel k {  # on the brace
    parallel m in 1 .. M by 4,
        (i, j) in positions(x, m) {
      # alone
      y[m] += sum(n, d: x[m, n] * (a
                                   - b)) when m << 1 < 3
      z = where(
        a,  # inside
        b,
      )

      # last
    } }
  kernel e { parallel {} }
  schedule k on sm90 {
    tile m = 4,
    warps = 2,
  }
}
# after
"""
FILES = sorted([*ROOT.glob("spec/*.kdsl"), *ROOT.glob("tests/releases/**/*.kdsl")])


@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_the_style_in_each_kind_of_file(mark, ending):
    untidy, tidy = (mark + text.replace("\n", ending) for text in (UNTIDY, TIDY))
    assert formatted(untidy) == tidy == formatted(tidy)


def scrambled(text, seed):
    """With other spaces between its tokens, and comments and breaks where they may stand."""
    pick, depth, pieces = random.Random(seed).choice, 0, []
    for token in lexed(text):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        gaps = ["", " ", "\t "] + ["\n", " # note\n"] * bool(depth or token in (",", "{"))
        pieces += [token, pick(gaps)]
    return "".join(pieces)


def holds(text, path=None):
    maths = fingerprint(read_op(text, path=path)[0])
    for before in text, scrambled(text, len(text)):
        after = formatted(before)
        assert formatted(after) == after
        assert re.sub(r"\s", "", after) == re.sub(r"\s", "", before)
        assert fingerprint(read_op(after, path=path)[0]) == maths


@pytest.mark.parametrize(
    "path",
    [pytest.param(x, marks=[pytest.mark.slow] * bool(n % 20)) for n, x in enumerate(FILES)],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_it_keeps_the_maths_of_real_specs(path):
    holds(path.read_bytes().decode(), path)


@pytest.mark.slow
def test_it_keeps_the_maths_of_fuzzed_specs():
    for seed in range(150):
        holds(case_for(seed).text)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec").mkdir()
    good, bad, real = Path("spec/good.kdsl"), Path("spec/bad.kdsl"), Path("real")
    real.write_bytes(UNTIDY.replace("\n", "\r\n").encode())
    real.chmod(0o640)
    good.symlink_to(real.resolve())
    assert gencode("fmt", "--check")[:2] == (1, "would reformat spec/good.kdsl\n")
    assert "+op f {" in gencode("fmt", "--diff").out and good.read_text() == UNTIDY
    for content, message in (b"op f {\n in x:: f32\n}", ":2:7: error"), (b"\xe9", "not UTF-8"):
        bad.write_bytes(content)
        done = gencode("fmt")
        assert done.code == 1 and message in done.err and bad.read_bytes() == content
    assert real.read_bytes() == TIDY.replace("\n", "\r\n").encode()
    assert real.stat().st_mode & 0o777 == 0o640 and gencode("fmt", "--check", good).code == 0
