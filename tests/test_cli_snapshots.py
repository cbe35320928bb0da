"""What a user sees for the codes that come after the front end, whose own are in frontend/."""

import re
from pathlib import Path

import pytest

from codegen import driver
from codegen.records import format as records
from tests.support import ROOT
from tests.support.command import SCALE, gencode, project  # noqa: F401

UNBOUNDED = """\
op scale {
  in x: f32[C, N]
  in n: i32[B]
  out y: f32[B, N]
  kernel walk {
    parallel b in B {
      axis t in n[b]
      var s = 0
      for c in C {
        s = s * 0.5 + x[c, t]
      }
      y[b, t] = s
    }
  }
}
"""
SORT = """op sort {
  in x: f32[V]
  out y: f32[V]
  kernel order {
    parallel r in V by 16 {
      axis v in V
      y[r] = top(v: x[v], r)
    }
  }
}
"""
RECURRENT = """op recurrent {
  in x: f32[T, D]
  out y: f32[T, D]
  kernel scan {
    parallel d in D by 16 {
      var state = 0
      for t in T by 64 {
        state = tanh(state + x[t, d]) / 2
        y[t, d] = state
      }
    }
  }
}
"""
CODED = """op coded {
  in x: f32[N]
  tmp t: e8m0[N]
  out y: f32[N]
  kernel a { parallel n in N { t[n] = x[n] } }
  kernel b { parallel n in N { y[n] = t[n] } }
  grad x
}
"""
ENTRY = records.Entry("H100", "sm90", "triton", {"M": 1000, "N": 500}, {}, "other maths", {}, 1.0)
FILES = {
    "E901": {"spec/first.kdsl": UNBOUNDED},
    "E902": {"spec/scale.tune.json": '{"version": 1}'},
    "E903": {"templates/aiter/mine/pattern.toml": "call ="},
    "E904": {"spec/first.kdsl": CODED},
    "W901": {"spec/first.kdsl": SCALE.replace("  test", "  schedule apply { tma = 1 }\n  test")},
    "W902": {"spec/scale.tune.json": records.Record.empty().dump([ENTRY])},
    "W903": {"spec/first.kdsl": SORT},
    "W904": {"spec/first.kdsl": RECURRENT},
}
SHOWN = {
    "E901": """\
spec/first.kdsl:7:12: error E901: the var `s` lies along `t`, whose length has no bound
 7 |       axis t in n[b]
   |            ^
   = a var is held whole: cap the range, as in `min(n, 256)`, or make the index `parallel`
""",
    "E902": """\
spec/first.kdsl:1:4: error E902: scale.tune.json cannot be read: \
the record lacks the key "gpus"
 1 | op scale {
   |    ^^^^^
   = correct or restore the file, or delete it and run `gencode tune` again
""",
    "E903": """\
spec/first.kdsl:1:1: error E903: the pattern aiter/mine/pattern.toml cannot be used: \
Invalid value (at end of document)
 1 | op scale {
   | ^
   = correct the pattern, or remove it
""",
    "E904": """\
spec/first.kdsl:3:7: error E904: no gradient can go through `t`, which is stored as bytes
 3 |   tmp t: e8m0[N]
   |       ^
   = give it a wider type, and round with a cast: `e8m0(x)`
""",
    "W901": """\
spec/first.kdsl:11:3: warning W901: `tma` is ignored: kernel `apply` has no such choice
 11 |   schedule apply { tma = 1 }
    |   ^^^^^^^^^^^^^^^^^^^^^^^^^^
    = run `gencode explain` to see the choices that it has
""",
    "W902": """\
spec/first.kdsl:1:4: warning W902: 1 of the 1 entries in scale.tune.json are ignored: \
"maths" is not the spec's: its values, types or consts changed after they were tuned
 1 | op scale {
   |    ^^^^^
   = run `gencode tune` again
""",
    "W903": """\
spec/first.kdsl:7:7: warning W903: `order` does about 15,000 times the least work, at V = 2048
 7 |       y[r] = top(v: x[v], r)
   |       ^^^^^^^^^^^^^^^^^^^^^^
   = each rank costs a pass over the axis: bound the ranks by a small const
""",
    "W904": """\
spec/first.kdsl:8:9: warning W904: the `for` over `t` runs step by step: \
`tanh(state + x[t, d])` is not linear in `state`
 8 |         state = tanh(state + x[t, d]) / 2
   |         ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
   = docs/recurrences.md has the forms that run in chunks; or remove the `by`
""",
}


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("code", FILES)
def test_messages(code):
    for name, text in FILES[code].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    done = gencode()
    assert (done.code, done.err) == (int(code.startswith("E")), SHOWN[code])


def test_the_remedy_for_an_unbounded_var_works():
    assert driver.build(UNBOUNDED.replace("in n[b]", "in min(n[b], N)")).warnings == ()


def test_every_listed_code_has_a_snapshot():
    manual = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| ([EW]9\d\d) \|", manual, re.M) == list(SHOWN)
