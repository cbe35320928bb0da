"""`gencode explain` and `gencode diff`."""

import json
import subprocess
from pathlib import Path

import pytest

from codegen.passes import PASSES
from codegen.report import text as report
from tests.releases.surface import key_paths
from tests.releases.test_surface import THEN
from tests.support import SPECS, examples
from tests.support.command import SCALE, gencode, project  # noqa: F401

SPEC = Path("spec/first.kdsl")
PRODUCT = """
op shifted {
  type X = f32 | bf16
  in a: X[M, K]
  in b: X[K, N]
  in s: fp8[N]
  out c: X[M, N]
  kernel multiply {
    parallel m in M by 16, n in N by auto {
      axis k in K by auto
      c[m, n] = sum(k: a[m + 1, k] * b[k, n]) * s[n]
    }
  }
  precision dot = bf16x3 | tf32
  bench M = 32, K = 64, N = 16
}
"""
pytestmark = pytest.mark.usefixtures("project")


def test_explain_gives_the_plan_as_json_and_as_text():
    SPEC.write_text(PRODUCT)
    facts = json.loads(gencode("explain", SPEC, "--json", "--no-compile").out)
    (kernel,) = facts["kernels"]
    (product,) = kernel["products"]
    assert facts["targets"]["nvidia"]["backend"] == "helion"
    assert [x["kind"] for x in kernel["loops"]] == ["grid", "grid", "looped"]
    assert sorted(product["operands"]) == ["a[m + 1, k]", "b[k, n]"]
    assert [x["multiplied_as"] for x in product["modes"]] == [["bf16x3", "tf32"], ["bf16"]]
    assert kernel["guards"] == [{"access": "read a[m + 1, k]", "conditions": ["m + 1 < M"]}]
    assert {"tile m", "tile n", "tile k", "warps", "stages"} <= set(kernel["choices"])
    assert facts["costs"][0]["flops"] == 2 * 32 * 64 * 16
    text = gencode("explain", SPEC, "--no-compile").out
    for part in ("bf16x3 (or tf32 if tuned) when X = f32", "if m + 1 < M", "65.54 kFLOP", "sm80"):
        assert part in text


@pytest.mark.slow
def test_explain_compiles_without_a_gpu_and_says_who_lacks_fp8():
    SPEC.write_text(PRODUCT.replace("  bench", "  backend nvidia = triton\n  bench"))
    facts = json.loads(gencode("explain", SPEC, "--json", "--arch", "sm80", "--arch", "gfx942").out)
    assert set(THEN["explain compiled"]) <= set(key_paths(facts))
    rows = report.resources(facts["resources"]).splitlines()
    assert rows[-2].split()[0] == "sm80" and "which sm80 lacks" in rows[-2]
    assert rows[-1].split()[:3] == ["gfx942", "triton", "multiply"] and "of 64 KiB" in rows[-1]


@pytest.mark.parametrize("name", examples("attention", "deltanet_h", "lora", "w4a16", "adamw"))
def test_every_example_can_be_explained(name):
    path = SPECS / f"{name}.kdsl"
    assert "least work" in gencode("explain", path, "--no-compile").out
    text = gencode("explain", path, "--ir").out
    assert all(f"== {name}" in text for name in ("check", *(p.__name__ for p in PASSES), "lower"))


def test_a_shared_value_is_printed_once():
    squarings = "square(" * 10 + "x[m, n]" + ")" * 10
    text = SCALE.replace("  kernel", "  def square(v) = v * v\n  kernel")
    SPEC.write_text(text.replace("x[m, n] * FACTOR", squarings))
    assert len("".join(json.loads(gencode("explain", SPEC, "--ir", "--json").out)["check"])) < 600


@pytest.mark.parametrize(
    ("old", "new", "topic", "words"),
    [
        ("  out", "  in z: f32 = 1\n  out", "signature", "added `in z: f32 = 1.0`"),
        ("* FACTOR", "+ FACTOR", "maths", "is now `y[m, n] = x[m, n] + f32(FACTOR)`"),
        ("= 2", "= 3", "maths", "`const FACTOR = 2` is now `const FACTOR = 3`"),
        ("  test", "  tolerance abs = 0.5\n  test", "precision", "added `tolerance abs = 0.5`"),
        ("by 8", "by 16", "tiles", "`n by 8` is now `n by 16`"),
        ("  test", "  schedule apply { warps = 2 }\n  test", "tiles", "{ warps = 2 }"),
        ("  test", "  backend nvidia = triton\n  test", "back end", "`helion` is now `triton`"),
    ],
)
def test_diff_says_what_changed_and_nothing_else(old, new, topic, words):
    Path("new.kdsl").write_text(SCALE.replace(old, new))
    done = gencode("diff", SPEC, "new.kdsl")
    summary = done.out.partition("\n\n")[0].removesuffix("the generated files are the same\n")
    assert done.code == 0 and words in summary
    assert {line.partition(":")[0] for line in summary.splitlines()} == {topic}


def test_diff_is_coloured_only_on_request_or_a_terminal(monkeypatch):
    Path("new.kdsl").write_text(SCALE.replace("* FACTOR", "+ FACTOR"))
    monkeypatch.delenv("NO_COLOR", raising=False)
    for force in ("", "1"):
        monkeypatch.setenv("FORCE_COLOR", force)
        out = gencode("diff", SPEC, "new.kdsl").out
        assert "+++ new.kdsl (triton_kernel.py)" in out and ("\x1b[32m+" in out) == bool(force)


def test_diff_against_a_revision_and_run():
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "first"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    assert "are the same" in gencode("diff", SPEC, "--rev", "HEAD").out
    SPEC.write_text(SCALE.replace("= 2", "= 3"))
    done = gencode("diff", SPEC, "--rev", "HEAD", "--run", "--backend", "triton")
    assert done.code == 0 and "--- HEAD:spec/first.kdsl" in done.out
    assert "; y moved by 0.5" in done.out and "error 0 -> 0" in done.out
    assert gencode("diff", SPEC, "--rev", "absent").code == 2
    Path("spec/later.kdsl").write_text(SCALE)
    assert "not in that revision" in gencode("diff", "spec/later.kdsl", "--rev", "HEAD").err


def test_only_explain_shows_a_near_miss_of_an_aiter_call():
    norm = "axis k in N\ny[m, n] = tanh(x[m, n]) * rsqrt(sum(k: x[m, k] ** 2))"
    text = SCALE.replace("y[m, n] = x[m, n] * FACTOR", norm)
    Path("spec/first.kdsl").write_text(text.replace("  test", "  backend amd = aiter\n  test"))
    done = gencode()
    assert "triton (no part of the op matches an aiter call)" in done.out
    assert "W901" in done.err and "rms_norm" not in done.out + done.err
    assert "not aiter's rms_norm" in gencode("explain", "spec/first.kdsl", "--no-compile").out
