"""Generated files and packages, used with nothing of gencode's about them."""

import os
import subprocess
import sys

import pytest
import torch
import triton

from codegen import driver, loader
from codegen.harness import modules
from tests.support import DEVICE, SPECS
from tests.support.calling import expect, fresh_module, full, kernel_backends
from tests.support.command import SCALE

ALONE = """
import importlib, sys, torch
sys.modules["codegen"] = None
torch.manual_seed(0)
ones = torch.ones(16, 16, dtype=torch.bfloat16)
q, k, v = torch.randn(3, 1, 64, 1, 16)
inputs = q, k, v, torch.randn(1, 1, 1, 16, 16), -torch.rand(1, 64, 1).cumsum(1)
want = importlib.import_module("deltanet_o.reference").deltanet_o(*inputs)
got = importlib.import_module(f"deltanet_o.{sys.argv[1]}_kernel").deltanet_o(*inputs)
torch.testing.assert_close(got, want, atol=2e-3, rtol=2e-3)
print(importlib.import_module(f"matmul.{sys.argv[1]}_kernel").matmul(ones, ones).unique().item())
"""


@pytest.mark.slow_on_helion
@kernel_backends
def test_a_file_is_right_in_tritons_own_interpreter(backend, tmp_path):
    for name in ("matmul", "deltanet_o"):
        (tmp_path / name).mkdir()
        for filename, text in driver.build_file(SPECS / f"{name}.kdsl").files.items():
            (tmp_path / name / filename).write_text(text, encoding="utf-8")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-c", ALONE, backend]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "16.0\n", done.stderr


def test_a_package_whose_helion_does_not_import_uses_triton_and_warns_once(monkeypatch):
    files = driver.build(SCALE.replace("op scale", "op unloaded")).files
    scope = loader.import_op("unloaded", files).__globals__
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setitem(sys.modules, "helion.language", None)
    with pytest.warns(UserWarning, match="unloaded runs its Triton kernels: Helion does") as caught:
        first, second = (scope["_load"](torch.device("cuda", n)) for n in range(2))
    assert len(caught) == 1 and first is second and first.__module__.endswith(".triton_kernel")
    expect(first(full((3, 5), 1)), 2)


@kernel_backends
@pytest.mark.parametrize(("arch", "rows"), [("gfx942", 2**28), ("sm90", 2**33)])
def test_a_grid_past_the_limit_is_refused(backend, arch, rows):
    module = fresh_module(SCALE, backend)
    x = torch.empty(rows, 8, device="meta")
    with (
        modules.controls(module).using(gpu=("", arch, 4, 65536)),
        pytest.raises(ValueError, match=f"{arch} launches at most .* a larger `by`"),
    ):
        module.scale(x)


@kernel_backends
def test_the_controls_last_as_long_as_their_context(backend):
    module, x, made = fresh_module(SCALE, backend), full((3, 5), 1), []
    controls = modules.controls(module)

    def allocate(name, shape, dtype, device, zeroed):
        made.append(name)
        return torch.empty(shape, dtype=dtype, device=device)

    usual = controls.launches(x)["apply"]
    with controls.using(configs={"apply": {"warps": 2}}, allocate=allocate):
        expect(module.scale(x), 2)
        assert controls.launches(x)["apply"].config["warps"] == 2
    expect(module.scale(x), 2)
    assert made == ["y"] and controls.launches(x)["apply"] is usual
    assert usual.config["warps"] != 2 and usual.gpu == controls.gpu(DEVICE)


@pytest.mark.parametrize("name", ["torch", "math", "tl", "contextlib", "warnings", "Exception"])
def test_an_op_may_have_a_name_that_its_files_need(name):
    files = driver.build(SCALE.replace("op scale", f"op {name}")).files
    expect(loader.import_op(name, files)(full((3, 5), 1)), 2)
    for filename in "reference.py", "triton_kernel.py":
        module = modules.load(files[filename])
        function = getattr(module, f"{name}_")
        assert name in ("torch", "tl") or getattr(module, name) is function
        assert modules.entry(module, name) is function
        expect(function(full((3, 5), 1)), 2)


@kernel_backends
def test_a_launch_asks_for_fused_multiply_adds(backend, monkeypatch):
    kind, asked = type(triton.jit(full)), []
    run = kind.run

    def spy(*args, **options):
        asked.append(options["enable_fp_fusion"])
        return run(*args, **options)

    monkeypatch.setattr(kind, "run", spy)
    expect(fresh_module(SCALE, backend).scale(full((3, 5), 1)), 2)
    assert asked == [True]
