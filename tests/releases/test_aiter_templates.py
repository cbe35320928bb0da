"""A user's edited copy of any one of release 1's aiter templates still reaches aiter."""

import shutil
from pathlib import Path

import pytest
import torch

from codegen import driver
from codegen.emit.templates import Templates
from codegen.harness import modules, prepared
from codegen.harness.inputs import arguments, make_inputs
from codegen.ir.op import Case
from tests.aiter_double import installed
from tests.support import DEVICE

pytestmark = pytest.mark.filterwarnings("error:.*runs its Triton kernels")

RELEASE = Path(__file__).parent / "1"
OPS = {
    "rmsnorm": ("rms_norm", "rms_norm", {"M": 3, "N": 20}),
    "moe": ("moe_experts", "fused_moe", {"M": 1, "D": 128, "E": 4, "F": 64, "S": 16}),
    "mla_decode": ("mla_decode", "mla_decode_fwd", {"B": 1, "N": 5, "H": 16, "D": 576}),
}
# Each changes some definitions, so that the file mixes them with today's.
EDITS = {
    "aiter_kernel.py.jinja": ("The kernels come first", "Our kernels come first"),
    "aiter_runtime.jinja": ('"""A tensor of our own', '"""One of our own'),
    "aiter/rms_norm/call.jinja": ("is only known", "is known only"),
    "aiter/moe_experts/call.jinja": ("The weights as", "Weights as"),
    "aiter/mla_decode/call.jinja": ("aiter gets a list", "aiter receives a list"),
}


@pytest.mark.parametrize(
    "name, template",
    [("rmsnorm", "aiter_kernel.py.jinja"), ("moe", "aiter_runtime.jinja")]
    + [(name, f"aiter/{pattern}/call.jinja") for name, (pattern, *_) in OPS.items()],
)
def test_an_edited_copy(tmp_path, name, template):
    shutil.copytree(RELEASE / "templates" / "aiter", tmp_path / "aiter")
    old, new = EDITS[template]
    (tmp_path / template).write_text(
        (RELEASE / "templates" / template).read_text().replace(old, new)
    )
    path, (_, call, sizes) = RELEASE / "spec" / f"{name}.kdsl", OPS[name]
    built = driver.build_file(path, templates=Templates(tmp_path))
    assert new in built.files["aiter_kernel.py"]

    given = arguments(built.op, make_inputs(built.op, Case(sizes, {}), path, DEVICE))
    module = modules.load(built.files["aiter_kernel.py"])
    with installed() as aiter, modules.controls(module).using(gpu=("stand-in", "gfx950", 4, 65536)):
        got = prepared.entry(module, built.op)(*given)
    want = modules.entry(modules.load(built.files["reference.py"]), name)(*given)
    torch.testing.assert_close(got, want, atol=0.1, rtol=0.1)
    assert aiter.last(call)
