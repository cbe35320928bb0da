"""The benchmark of whole models, on tiny ones."""

import time

import pytest

from benchmarks import whole_models
from benchmarks.layers import Job


@pytest.mark.slow
@pytest.mark.parametrize("model", ["llama", "qwen3_next"])
@pytest.mark.parametrize("task", ["prefill", "training"])
def test_a_dry_run_agrees_with_the_stock_model(model, task, capsys):
    words = f"--dry-run --model {model} --task {task} --skip Helion --skip FLA --seconds 600"
    assert whole_models.main(words.split()) == 0
    assert "Triton  ran  gap" in capsys.readouterr().out


@pytest.mark.slow
def test_a_process_that_is_late_is_stopped():
    start, job = time.monotonic(), Job("llama", "prefill", "stock")
    assert "out of time" in whole_models.measure([job], True, 0.1)[job]
    assert time.monotonic() - start < 5


@pytest.mark.parametrize(
    ("ours", "shown", "code"),
    [
        (([3, 4.01], 500.0), "0.50 ms   4.00x  gap 2.0e-03", 0),
        (([3, 5], 500.0), "WRONG", 1),
        (([3, float("nan")], 500.0), "WRONG", 1),
        ("it broke", "it broke", 1),
    ],
)
def test_only_a_column_that_agrees_passes(ours, shown, code, monkeypatch, capsys):
    stock = Job("llama", "prefill", "stock")
    results = {stock: ([3, 4], 2000.0), stock._replace(column="Triton"): ours}
    monkeypatch.setattr(whole_models, "measure", lambda *_: results)
    monkeypatch.setattr(whole_models.torch.cuda, "is_available", lambda: True)
    assert whole_models.main(["--model", "llama", "--task", "prefill", "--skip", "Helion"]) == code
    assert shown in capsys.readouterr().out
