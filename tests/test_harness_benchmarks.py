"""The benchmark's report from saved figures, and the peers that run without a GPU."""

import pytest
import torch

from benchmarks import peers, report, results
from benchmarks.__main__ import main
from benchmarks.results import Cell, Row, Table
from codegen.harness.inputs import arguments, make_inputs
from codegen.harness.modules import entry, load
from tests import oracles
from tests.support import DEVICE, SPECS, generate
from tests.support.calling import expect_tolerance, sample


def mla_figures(problem=""):
    def row(batch, peer):
        cells = {
            "Helion": Cell(True, 20.0, 0.5),
            "Triton": Cell(True, 10.0, 0.5, problem),
            "FlashInfer": Cell(False, peer),
        }
        return Row({"B": batch, "N": 1024 * batch}, {}, flops=1, bytes=2 * 10**7, cells=cells)

    return {"mla_decode": Table("a GPU", [row(4, 10.0), row(32, 40.0)])}


def test_a_ratio_is_a_geometric_mean_beside_the_worst_shape():
    line = "| mla_decode | FlashInfer | 1.00 | 2.00 | 0.50 | 1.00 |"
    assert line in report.sections(mla_figures())["ratios"]


def test_a_wrong_kernel_gets_no_ratio():
    parts = report.sections(mla_figures("o[0] is nan"))
    assert "| mla_decode | FlashInfer | 1.00 | – | 0.50 | – |" in parts["ratios"]
    assert "**wrong**" in parts["mla_decode"] and "o[0] is nan" in parts["mla_decode"]


def test_the_page_is_redone_from_saved_figures_alone(tmp_path):
    pytest.importorskip("matplotlib")
    saved, page = tmp_path / "saved.json", tmp_path / "page.md"
    results.save(mla_figures(), saved)
    page.write_text(
        "a\n<!-- benchmarks:mla_decode -->\nstale\n<!-- /benchmarks:mla_decode -->\nz\n"
    )
    written = []
    for _ in range(2):
        assert main(["--report-only", "--json", str(saved), "--page", str(page)]) == 0
        written.append((page.read_text(), page.with_suffix(".svg").read_text()))
    text = written[0][0]
    assert written[0] == written[1] and "stale" not in text
    assert text.index("| 4, 4096 | 20.0 (0.50) | 10.0 (0.50) | 10.0 | 2.00 TB/s") < text.index(
        "\nz\n"
    )


def test_the_residual_norm_peer_computes_the_specs_op_but_for_its_mask():
    x = sample("residual_norm")
    given = x["x"], x["weight"], x["residual"], x["bias"]
    expect_tolerance("residual_norm", peers.residual_norm(*given, 0), oracles.residual_norm(*given))


def test_the_moe_peers_compute_the_specs_layer():
    op, source = generate((SPECS / "moe.kdsl").read_text(), "reference")
    inputs = make_inputs(op, op.tests[0], SPECS / "moe.kdsl", DEVICE)
    y = entry(load(source), op.name)(*arguments(op, inputs))
    assert peers.against_moe_layer(inputs, {"y": y})["layer_error"] < 1
    assert peers.against_moe_layer(inputs, {"y": y * 1.1})["layer_error"] > 1
    grouped, plain = peers.moe_grouped(inputs)(), peers.moe_layer(inputs)()
    torch.testing.assert_close(grouped.half(), plain, atol=0.05, rtol=0.05)
