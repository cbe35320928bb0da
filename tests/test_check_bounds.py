"""GENCODE_CHECK_BOUNDS=1 reports a loaded subscript that is out of range."""

import shutil

import pytest
import torch

from codegen import driver
from codegen.emit.templates import Templates
from codegen.harness import modules
from tests.support import ROOT, build
from tests.support.calling import every_backend, example, expect, ints, sample, tensor

LOSS = """op loss {
  in  logits: f32[M, V]
  in  target: i32[M]
  out y: f32[M]
  out seen: i32[V] = 0
  kernel k {
    parallel m in M by 2 {
      axis v in V
      picked = logits[m, target[m]]
      y[m] = where(target[m] == -100, 0, logsumexp(v: logits[m, v]) - picked)
      seen[target[m] + 1] += 1 when target[m] >= 0 and logits[m, target[m]] > 0
    }
  }
}"""

RAGGED = """op ragged {
  in    slots, rows: i64[B]
  in    lengths: i32[S]
  inout x: f32[R, N]
  tmp   row: i64[B]
  kernel copy { parallel b in B { row[b] = rows[b] } }
  kernel scale {
    parallel b in B, t in lengths[slots[b]] by 2 {
      var at = row[b]
      for step in 2 {
        x[at, t] = 7
        at = at + 1
      }
    }
  }
}"""


def fresh_module(text, backend):
    name = "reference.py" if backend == "reference" else f"{backend}_kernel.py"
    return modules.load(build(text).files[name])


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.setenv("GENCODE_CHECK_BOUNDS", "1")


@every_backend
def test_a_wrong_class_is_reported_with_its_line_and_value(backend):
    loss = fresh_module(LOSS, backend).loss
    logits = tensor([[0, 0, 0, 1]] * 3)
    y, _ = loss(logits, ints([0, -100, 2]))
    expect(y, tensor([1, 0, 1]) * logits[0].logsumexp(0), within=1e-6)
    for wrong in (4, -1, 2**31 - 1):
        message = f"line 9 of its spec: the subscript {wrong} is .* 1 of logits, which has size 4"
        with pytest.raises(IndexError, match=message):
            loss(logits, ints([0, 1, wrong]))
    with pytest.raises(IndexError, match="line 11 of its spec: the subscript 4 is .* 0 of seen"):
        loss(logits, ints([3, 0, 0]))


@every_backend
@pytest.mark.slow_on_helion
def test_ranges_vars_and_earlier_results_are_checked_before_anything_is_stored(backend):
    ragged, x = fresh_module(RAGGED, backend).ragged, tensor([[0] * 3] * 4)

    def call(slots, rows, lengths):
        ragged(*(torch.tensor(at, device=x.device) for at in (slots, rows)), ints(lengths), x)

    for arguments, message in (
        (([0, 2**40], [0, 2], [1, 1]), f"line 8 .* {2**40} is .* of lengths"),
        (([0, 1], [0, 3], [1, 1]), "line 11 .* subscript 4 is .* dimension 0 of x"),
        (([0, 1], [0, 2], [1, 4]), "line 11 .* subscript 3 is .* dimension 1 of x"),
    ):
        with pytest.raises(IndexError, match=message):
            call(*arguments)
    expect(x, 0)
    call([0, 1], [0, 99], [2, 0])  # an empty range reads nothing
    expect(x, [[7, 7, 0]] * 2 + [[0] * 3] * 2)


@every_backend
@pytest.mark.slow_on_helion
def test_a_wrong_page_is_reported(backend):
    run, inputs = (
        fresh_module(example("paged_decode"), backend).paged_decode,
        sample("paged_decode"),
    )
    inputs["pages"][inputs["lengths"].argmax(), 0] = 12345
    with pytest.raises(IndexError, match="subscript 12345 is .* of k_cache"):
        run(**inputs)


@every_backend
@pytest.mark.parametrize("setting", ["0", ""])
@pytest.mark.slow_on_helion
def test_nothing_is_checked_when_it_is_off(backend, setting, monkeypatch):
    monkeypatch.setenv("GENCODE_CHECK_BOUNDS", setting)
    module = fresh_module(LOSS, backend)
    monkeypatch.setattr(module, "_blank_report", None)
    logits = tensor([[0, 0, 0, 1]] * 3)
    expect(module.loss(logits, ints([4, 4, 4]))[0], logits[0].logsumexp(0), within=1e-6)


def test_a_file_with_no_loaded_subscript_has_no_check():
    assert not any("GENCODE_CHECK" in text for text in build(example("matmul")).files.values())


@pytest.mark.parametrize(
    ("template", "file"),
    [("launch.jinja", "triton_kernel.py"), ("reference.py.jinja", "reference.py")],
)
def test_an_edited_template_that_cannot_check_is_named(template, file, tmp_path):
    shutil.copy(ROOT / "tests/releases/1/templates" / template, tmp_path)
    with (tmp_path / template).open("a") as copy:
        copy.write("{# edited #}\n")
    module = modules.load(driver.build(LOSS, templates=Templates(tmp_path)).files[file])
    with pytest.raises(RuntimeError, match=f"{template}: .* cannot express GENCODE_CHECK_BOUNDS"):
        module.loss(tensor([[0, 1]]), ints([0]))


SKIPPED = """op skipped {
  in    slot: i32[B]
  inout pool: f32[S]
  out   y: f32[B]
  kernel k {
    parallel b in B {
      var state = pool[slot[b]]
      for t in 2 { state = state + pool[slot[b]] }
      var twice = 0.0
      for t in 2 { twice = twice + state }
      y[b] = where(slot[b] < 0, 0, twice)
      pool[slot[b]] = state when state > 0 and slot[b] >= 0 and slot[b] < S
    }
  }
}"""


@pytest.mark.parametrize("backend", ["reference", "triton"])
def test_a_var_is_checked_only_where_a_store_uses_it(backend):
    skipped, pool = fresh_module(SKIPPED, backend).skipped, tensor([1, 2])
    expect(skipped(ints([-1, 1]), pool), [0, 12])
    with pytest.raises(IndexError, match="line 7 .* subscript 2 is .* of pool"):
        skipped(ints([-1, 2]), pool)
