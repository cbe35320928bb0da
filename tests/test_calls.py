"""What a generated function accepts, what it refuses, and what it remembers between calls."""

import ast
import math
import subprocess
import sys

import pytest
import torch

from tests.support import BACKENDS, DEVICE, generate
from tests.support.calling import (
    every_backend,
    example,
    expect,
    fresh_module,
    full,
    function,
    kernel_backends,
    whole_numbers,
)

UPDATE = """
op update {
  type X = f32 | f16
  dynamic M
  require K < 100
  in    factor: f32 = 2
  in    left, right: X[M, K]
  inout state: f32[M, K]
  in    steps: i32
  out   total: f32[M]
  kernel all {
    parallel m in M by 4 {
      axis k in K
      total[m] = sum(k: left[m, k] - 3 * right[m, k]) + steps
      state[m, k] = state[m, k] + factor * left[m, k]
    }
  }
}
"""
PRODUCT = """
op product {
  dynamic M, K, N
  in  a: f32[M, K]
  in  b: f32[K, N]
  out c: f32[M, N]
  kernel multiply {
    parallel m in M by 16, n in N by 16 {
      axis k in K by 16
      c[m, n] = sum(k: a[m, k] * b[k, n])
    }
  }
}
"""


def update_inputs(M=5, K=6):
    tensors = ("left", "right", "state")
    return {name: whole_numbers(M, K, seed=n) for n, name in enumerate(tensors)} | {"steps": 7}


def expect_update(run, left, right, state, steps):
    after = state + 2 * left
    expect(run(left, right, state, steps), (left - 3 * right).sum(1) + steps)
    expect(state, after)


def expect_product(run, a, b):
    c = run(a, b)
    assert c.shape == (a.shape[0], b.shape[1])
    expect(c, a.double() @ b.double())


@every_backend
def test_an_error_names_the_argument_even_after_a_good_call(backend):
    run, good = function(UPDATE, backend), update_inputs()
    expect_update(run, **good)
    faults = [
        ("left", [[1.0]], TypeError, "must be a tensor"),
        ("left", good["left"].double(), TypeError, "float32 or torch.float16"),
        ("right", None, TypeError, "must be a tensor"),
        ("right", good["right"].half(), TypeError, "float32"),
        ("right", good["right"][0], ValueError, "2 dimensions"),
        ("right", good["right"][:4], ValueError, r"shape \(5, 6\)"),
        ("state", good["state"].to("meta"), ValueError, "must be on"),
        ("steps", 1.5, TypeError, "Python int"),
        ("factor", full((), 2), TypeError, "Python float"),
    ]
    for name, value, error, message in faults:
        with pytest.raises(error, match=f"^{name} .*{message}"):
            run(**good | {name: value})
    with pytest.raises(ValueError, match="requires K < 100"):
        run(**update_inputs(K=100))


@every_backend
def test_an_error_names_the_member_of_a_list(backend):
    run, x, member = function(example("lora"), backend), *[full((2, 2), 0, torch.float16)] * 2
    ids = full((2,), 0, torch.int32)
    faults = {
        r"up\[1\] must have shape": [member, member[:1]],
        r"up\[1\] must be torch.float16": [member, member.float()],
        r"up must have shape \(2, 2, 2\)": [member] * 3,
        "up is an empty list": [],
    }
    for message, up in faults.items():
        with pytest.raises((TypeError, ValueError), match=message):
            run(x, ids, [member] * 2, up, x.clone())


@every_backend
def test_an_inout_may_share_a_buffer_but_no_element(backend):
    run, good = function(UPDATE, backend), update_inputs()
    expect_update(run, **good)
    rows, columns = whole_numbers(10, 6), whole_numbers(5, 12)
    for right, state in (rows[:5], rows[:5]), (rows[:5], rows[4:9]):
        with pytest.raises(ValueError, match="^state .* overlap right"):
            run(**good | {"right": right, "state": state})
    with pytest.raises(ValueError, match="^state .* expanded"):
        run(**good | {"state": rows[0].expand(5, 6)})
    for right, state in (rows[:5], rows[5:]), (columns[:, ::2], columns[:, 1::2]):
        expect_update(run, **good | {"right": right, "state": state})


@every_backend
def test_one_tensor_as_two_arguments_then_two_tensors(backend):
    run, inputs = fresh_module(UPDATE, backend).update, update_inputs()
    expect_update(run, **inputs | {"right": inputs["left"]})
    expect_update(run, **inputs)


@every_backend
def test_numbers_are_not_frozen_by_the_first_call(backend):
    run = fresh_module(UPDATE, backend).update
    for steps, factor in (1, 1), (0, 0.5), (16, None), (-3, -1):
        ones, state = full((5, 6), 1), full((5, 6), 0)
        expect(run(ones, ones, state, steps, factor), steps - 12)
        expect(state, 2 if factor is None else factor)


@every_backend
def test_sizes_of_one_and_zero_then_others(backend):
    run = fresh_module(PRODUCT, backend).product
    for M, K, N in (1, 1, 1), (0, 3, 2), (2, 0, 3), (3, 2, 0), (20, 1, 3), (1, 20, 1), (18, 5, 33):
        expect_product(run, whole_numbers(M, K), whole_numbers(K, N, seed=1))
    for M, K in (0, 6), (1, 6), (5, 0), (5, 1):
        expect_update(function(UPDATE, backend), **update_inputs(M, K))


@every_backend
def test_sizes_that_are_equal_then_differ(backend):
    run = fresh_module(PRODUCT, backend).product
    for M, K, N in (16, 16, 16), (16, 32, 48), (35, 16, 7):
        expect_product(run, whole_numbers(M, K), whole_numbers(K, N, seed=1))


@every_backend
def test_views_are_read_in_place(backend):
    def framed(x, step, offset):
        buffer = full((x.shape[0], x.shape[1] * step + offset), math.nan)
        return buffer[:, offset::step].copy_(x)

    run, a, b = function(PRODUCT, backend), whole_numbers(20, 16), whole_numbers(16, 32, seed=1)
    unaligned = full((a.numel() + 1,), math.nan)[1:].view_as(a).copy_(a)
    expect_product(run, a, b)
    expect_product(run, unaligned, b)
    expect_product(run, a.T.contiguous().T, b.T.contiguous().T)
    expect_product(run, a[:1].expand(20, 16), b[:, :1].expand(16, 32))
    expect_product(run, framed(a, 1, 3), framed(b, 2, 1))
    expect_product(run, torch.nn.Parameter(a), b)


@pytest.mark.parametrize("name", ["moe", "mla_decode"])
@every_backend
def test_a_file_imports_only_its_own_libraries(backend, name):
    nodes = list(ast.walk(ast.parse(generate(example(name), backend)[1])))
    imported = [x.name for node in nodes if isinstance(node, ast.Import) for x in node.names]
    imported += ["." * x.level + (x.module or "") for x in nodes if isinstance(x, ast.ImportFrom)]
    libraries = {module.partition(".")[0] for module in imported} - sys.stdlib_module_names
    allowed = {"torch"} | (set() if backend == "reference" else {"triton", backend})
    assert {"torch"} <= libraries <= allowed


ELSEWHERE = """
import importlib, sys, torch
sys.modules["codegen"] = None
sys.path.insert(0, ".")
ones = torch.ones(3, 5, device=sys.argv[1])
for name in sys.argv[2:]:
    print(importlib.import_module(name).update(ones, ones, ones.clone(), 1).tolist())
"""


@pytest.mark.slow
def test_a_file_runs_when_copied_elsewhere(tmp_path):
    names = [f"copy_of_{backend}" for backend in BACKENDS]
    for name, backend in zip(names, BACKENDS, strict=True):
        (tmp_path / f"{name}.py").write_text(generate(UPDATE, backend)[1])
    command = [sys.executable, "-I", "-c", ELSEWHERE, str(DEVICE), *names]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[-9.0, -9.0, -9.0]"] * 3, done.stderr


LISTED = """
op listed {
  in  x: f32[E][1]
  out y: f32[E]
  kernel copy {
    parallel e in E by 4 {
      y[e] = x[e, 0]
    }
  }
}
"""


@kernel_backends
def test_a_list_of_tensors_of_one_element(backend):
    line = torch.arange(256.0, device=DEVICE)
    expect(function(LISTED, backend)([line[at : at + 1] for at in (0, 4, 12)]), [0, 4, 12])
