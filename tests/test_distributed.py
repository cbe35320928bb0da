"""DTensors, DDP, FSDP2 and tensor parallelism, in gloo processes on the CPU."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow
_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    ("count", "checks"),
    [
        (2, "products rows heads updates mistakes pending compiled"),
        (2, "ddp fsdp2 tensor_parallel"),
        (4, "two_axes"),
    ],
    ids=["dtensors", "training", "two_axes"],
)
def test_processes_agree_with_one(count, checks, tmp_path):
    """Once one fails, gloo raises in the others."""
    logs = [tmp_path / f"{rank}.log" for rank in range(count)]
    with ExitStack() as stack:
        processes = []
        for rank, log in enumerate(logs):
            arguments = [tmp_path / "store", str(rank), str(count), *checks.split()]
            processes.append(
                subprocess.Popen(
                    [sys.executable, "-m", "tests.support.ranks", *arguments],
                    cwd=ROOT,
                    env=os.environ | _ENVIRONMENT,
                    stdout=stack.enter_context(log.open("w")),
                    stderr=subprocess.STDOUT,
                )
            )
            stack.callback(processes[-1].kill)
        codes = [process.wait(timeout=600) for process in processes]
    for code, log in zip(codes, logs, strict=True):
        assert code == 0, log.read_text()
        assert log.read_text().count(" passed\n") == len(checks.split())
