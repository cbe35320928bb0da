"""MoE and RMSNorm through the stand-in for aiter, and what happens without the real one."""

import importlib.util
import subprocess
import sys
import warnings

import pytest
import torch

from codegen.harness import modules, verify
from codegen.harness.inputs import arguments, make_inputs
from codegen.ir.op import Case
from tests.aiter_double import build, edit, importing, installed, load, spec
from tests.support import DEVICE, SPECS

pytestmark = pytest.mark.filterwarnings("error:.*runs its Triton kernels")

MOE, NORM = spec("moe"), spec("rmsnorm")
SIZES = {"M": 5, "D": 128, "E": 5, "F": 64, "S": 16}
GIVEN_ROUTES = """op mix {
  in  x: bf16[M, D]
  in  w13: bf16[E, 2 * F, D]
  in  w2: bf16[E, D, F]
  in  ids: i64[M, K]
  in  share: f32[M, K]
  out y: bf16[M, D]
  tmp inner: bf16[M, K, F]
  tmp total: f32[M, D] = 0
  kernel up { parallel e in E, (m, k) in positions(ids, e) by 16 {
    axis d in D
    axis f in F
    inner[m, k, f] = silu(sum(d: x[m, d] * w13[e, f, d])) * sum(d: x[m, d] * w13[e, F + f, d])
  } }
  kernel down { parallel e in E, (m, k) in positions(ids, e) by 16 {
    axis d in D
    axis f in F
    total[m, d] += 2.5 * share[m, k] * sum(f: inner[m, k, f] * w2[e, d, f])
  } }
  kernel finish { parallel m in M, d in D by 64 { y[m, d] = total[m, d] } }
}"""


@pytest.fixture
def aiter():
    with installed() as double:
        yield double


def reference(text):
    return modules.entry(modules.load(build(text).files["reference.py"]), build(text).op.name)


def moe_inputs(**sizes):
    op = build(MOE).op
    return arguments(op, make_inputs(op, Case(SIZES | sizes, {}), SPECS / "moe.kdsl", DEVICE))


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE, dtype)


@pytest.mark.parametrize("listed", [False, True])
def test_prepared_experts_run_in_aiter_and_the_rest_in_triton(aiter, listed):
    module, given = load(MOE), moe_inputs()
    weights = module.prepare(*(list(w) if listed else w for w in given[2:5]))
    got = module.moe(*given[:2], *weights, *given[5:])
    torch.testing.assert_close(got, reference(MOE)(*given), atol=4e-3, rtol=4e-3)
    assert [name for name, _ in aiter.calls] == ["shuffle_weight", "shuffle_weight", "fused_moe"]
    (launcher,) = module._LAUNCHERS.values()
    started = [name for name, launch in launcher.launches.items() if launch.start]
    assert started == ["route_wide_parts", "route_wide", "shared_up", "combine_rest"]


def changed(gate, up, down):
    down.mul_(2)
    return gate, up, down


@pytest.mark.parametrize(
    "spoil",
    [
        lambda gate, up, down: (gate.clone(), up, down),
        lambda gate, up, down: (up, gate, down),
        changed,
    ],
    ids=["not prepared", "swapped", "changed in place"],
)
def test_other_weights_run_in_triton(aiter, spoil):
    module, given = load(MOE), moe_inputs(M=1)
    given[2:5] = spoil(*module.prepare(*given[2:5]))
    with pytest.warns(UserWarning, match=r"prepare\(\)"):
        got = module.moe(*given)
    torch.testing.assert_close(got, reference(MOE)(*given), atol=1e-2, rtol=1e-2)
    assert "fused_moe" not in dict(aiter.calls)


def test_weights_can_be_prepared_in_inference_mode(aiter):
    with torch.inference_mode():
        module, given = load(MOE), moe_inputs(M=1)
        module.moe(*given[:2], *module.prepare(*given[2:5]), *given[5:])
    assert aiter.last("fused_moe")


def test_sizes_that_aiter_has_no_tile_for_are_left_as_they_are(aiter):
    module, given = load(MOE), moe_inputs(M=1, D=32, F=16)
    assert all(a is b for a, b in zip(module.prepare(*given[2:5]), given[2:5], strict=True))
    with pytest.warns(UserWarning, match="D % 128 == 0"):
        torch.testing.assert_close(module.moe(*given), reference(MOE)(*given), atol=1e-2, rtol=1e-2)
    assert not aiter.calls


def test_given_ids_may_repeat_or_name_no_expert(aiter):
    module = load(GIVEN_ROUTES)
    x, w13, w2 = normal(4, 128), normal(3, 128, 128) / 11, normal(3, 128, 64) / 20
    routes = torch.tensor([[0, 2], [1, 1], [-1, 2], [3, 9]], device=DEVICE), normal(4, 2).float()
    got = module.mix(x, *module.prepare(w13, w2), *routes)
    want = reference(GIVEN_ROUTES)(x, w13, w2, *routes)
    torch.testing.assert_close(got, want, atol=3e-2, rtol=2e-2)
    assert want[:3].any(1).all() and not got[3].any()


def test_the_package_offers_prepare_on_any_device(tmp_path):
    for name, text in build(MOE).files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    found = importlib.util.spec_from_file_location("moe_package", tmp_path / "__init__.py")
    found.loader.exec_module(package := importlib.util.module_from_spec(found))
    weights = [w.cpu() for w in moe_inputs()[2:5]]
    assert all(a is b for a, b in zip(package.prepare(*weights), weights, strict=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_rms_norm(aiter, dtype):
    given = normal(100, 7, dtype=dtype).T, normal(200, dtype=dtype)[::2], 0.5
    torch.testing.assert_close(load(NORM).rmsnorm(*given), reference(NORM)(*given))
    assert aiter.last("rms_norm").epsilon == 0.5


def test_16_bit_rows_of_an_odd_width_run_in_triton(aiter):
    given = normal(7, 769), normal(769)
    with pytest.warns(UserWarning, match="odd width"):
        torch.testing.assert_close(load(NORM).rmsnorm(*given), reference(NORM)(*given))
    assert not aiter.calls


def test_calls_stand_between_triton_kernels(aiter):
    text = """op twice {
      in  x, r: f32[B, T, N]
      in  w: f32[N]
      out summed, y: f32[B, T, N]
      tmp once: f32[B, T, N]
      kernel add { parallel b in B, t in T { axis n in N
        summed[b, t, n] = x[b, t, n] + r[b, t, n] } }
      kernel first { parallel b in B, t in T { axis n in N
        once[b, t, n] = w[n] * summed[b, t, n] / sqrt(sum(n: summed[b, t, n] ** 2) / N) } }
      kernel second { parallel b in B, t in T { axis n in N
        y[b, t, n] = once[b, t, n] * rsqrt(sum(n: once[b, t, n] ** 2) / N + 1e-5) } }
    }"""
    given = [normal(*shape).float() for shape in ((2, 3, 20), (2, 3, 20), (20,))]
    torch.testing.assert_close(load(text).twice(*given), reference(text)(*given))
    assert [call.epsilon for _, call in aiter.calls] == [0, 1e-5]


def test_types_that_differ_at_the_call_run_in_triton(aiter):
    text = edit(NORM, ("weight: X[N]", "weight: f32[N]"))
    module, weight = load(text), normal(20).float()
    module.rmsnorm(normal(3, 20).float(), weight)
    with pytest.warns(UserWarning, match="needs X == f32"):
        module.rmsnorm(normal(3, 20), weight)
    assert len(aiter.calls) == 1


def falls_back(module, reason):
    given = normal(3, 20).float(), normal(20).float()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close(module.rmsnorm(*given), reference(NORM)(*given))
    (message,) = (str(x.message) for x in caught if "Triton kernels" in str(x.message))
    assert reason in message


AMDS = {
    "mla.py": "",
    "fused_moe.py": "",
    "jit/utils/chip_info.py": "get_gfx_runtime = lambda: 'gfx950'",
}
PACKAGES = {
    "not installed": {},
    "not AMD's": {"__init__.py": "raise SystemExit('this must never be imported')"},
    "RuntimeError: no GPU": AMDS | {"__init__.py": "raise RuntimeError('no GPU')"},
    "lacks rms_norm": AMDS | {"__init__.py": ""},
}


@pytest.mark.parametrize("reason", PACKAGES)
def test_without_a_working_aiter_triton_runs_with_one_warning(tmp_path, monkeypatch, reason):
    for name, text in PACKAGES[reason].items():
        (path := tmp_path / "aiter" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    if not PACKAGES[reason]:
        monkeypatch.setitem(sys.modules, "aiter", None)
    with importing(tmp_path):
        falls_back(load(NORM), reason)


def test_another_architecture_runs_triton():
    with installed("gfx90a") as aiter:
        falls_back(load(NORM, "gfx90a"), "does not run on gfx90a")
        falls_back(load(NORM, "gfx942"), "set up for gfx90a")
    assert not aiter.calls


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only the interpreter takes the stand-in as it is")
def test_verify_prepares_weights_and_fails_if_aiter_is_never_reached(aiter, capsys):
    def run(sizes):
        text = edit(
            MOE, ("M = 37, D = 96, E = 6, F = 40, S = 48", f"M = 2, E = 4, S = 16, {sizes}")
        )
        return verify.run(build(text), SPECS / "moe.kdsl", backends=["aiter"])

    assert run("D = 128, F = 64") and aiter.last("fused_moe")
    with pytest.warns(UserWarning, match="Triton kernels"):
        assert not run("D = 32, F = 16")
    assert "it ran Triton: fused_moe needs D % 128 == 0" in capsys.readouterr().out


def test_the_files_pass_ruff(tmp_path):
    for n, text in enumerate([MOE, NORM, GIVEN_ROUTES, spec("mla_decode")]):
        (tmp_path / f"file_{n}.py").write_text(build(text).files["aiter_kernel.py"], "utf-8")
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=E4,E7,E9,F,I,B,UP"]
    result = subprocess.run([*command, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
