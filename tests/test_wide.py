"""A kernel with too few programs to fill the GPU gives way to a wider form of itself."""

import pytest
import torch

from benchmarks.results import spec_path
from codegen import driver
from codegen.harness import modules
from codegen.harness.warm import Job
from codegen.ir.op import Case
from codegen.records import format as records
from codegen.records.fingerprint import fingerprint
from tests.support import build
from tests.support.calling import (
    edited,
    example,
    expect,
    fresh_module,
    kernel_backends,
    whole_numbers,
    with_line,
)
from tests.support.offline import planned

ROWS = """
op rows {
  in    x: f32[M, N]
  inout y: f32[M, N]
  out   z: f32[M]
  kernel centre {
    parallel m in M by 2 {
      axis n in N by 16
      y[m, n] = y[m, n] * N - sum(n: x[m, n])
    }
  }
  kernel shift {
    parallel m in M {
      axis n in N by 16
      y[m, n] = y[m, n] + n
    }
  }
  kernel largest {
    parallel m in M {
      axis n in N by 16
      z[m] = max(n: y[m, n])
    }
  }
}
"""


def launched(name, sizes, tuning=None):
    built = driver.build(spec_path(name).read_text(), tuning=tuning)
    case = Case(sizes, {type.name: type.options[0] for type in built.op.types})
    return planned(Job.of(built.op, case, built.files["triton_kernel.py"]), "sm90")


@pytest.mark.slow_on_helion
@kernel_backends
def test_wide_forms_give_the_results_of_the_plain_ones(backend):
    parts = {"split n": 4}
    configs = {"centre_wide_parts": parts, "shift_wide": {}, "largest_wide_parts": parts}
    module, x, y = fresh_module(ROWS, backend), whole_numbers(3, 70), whole_numbers(3, 70, seed=1)
    want = y * 70 - x.sum(1, keepdim=True) + torch.arange(70, device=x.device)
    with modules.controls(module).using(configs=configs):
        assert configs.keys() <= modules.controls(module).launches(x, y).keys()
        expect(module.rows(x, y), want.amax(1))
    expect(y, want)


@pytest.mark.parametrize(
    "name, few, many",
    [
        ("row_softmax", {"M": 32, "N": 131072}, {"M": 4096, "N": 131072}),
        ("rmsnorm", {"M": 4, "N": 2**18}, {"M": 4, "N": 1024}),
        ("matmul", {"M": 64, "K": 65536, "N": 64}, {"M": 4096, "K": 65536, "N": 4096}),
    ],
)
def test_a_call_is_widened_only_where_that_pays(name, few, many):
    parts, _ = launched(name, few).values()
    assert parts.shape(parts.config).programs >= 64
    assert len(launched(name, many)) == 1


@pytest.mark.parametrize("kernel", ["normalise", "normalise_wide_parts"])
def test_a_record_decides_the_form_at_its_own_sizes(kernel):
    op, sizes = driver.build(example("rmsnorm")).op, {"M": 4, "N": 2**18}
    configs = {kernel: {"warps": 2}}
    entry = records.Entry(
        "GPU", "sm90", "triton", sizes, {"X": "bf16"}, fingerprint(op), configs, 1
    )
    record = records.parse('{"version": 1, "gpus": {}}', op).dump([entry])
    assert launched("rmsnorm", sizes, record)[kernel].config["warps"] == 2


@pytest.mark.parametrize(
    "text",
    [
        edited(example("rmsnorm"), "axis n in N", "axis n in N split 1"),
        with_line(example("rmsnorm"), "schedule normalise { warps = 4 }"),
        edited(example("rmsnorm"), "N = 4096", "N = 128"),
    ],
    ids=["split 1", "a schedule", "a short axis"],
)
def test_a_spec_can_keep_a_kernel_as_it_is(text):
    assert build(text).plan.kernels[0].wide is None


def test_an_update_that_reads_other_elements_stays_in_one_program():
    plan = build(edited(ROWS, "y[m, n] + n", "y[m, N - 1 - n]")).plan
    assert [kernel.wide is None for kernel in plan.kernels] == [False, True, False]
