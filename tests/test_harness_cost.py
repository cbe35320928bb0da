"""Flops and bytes of the shipped specs, against the figures worked out by hand."""

import pytest

from codegen.frontend import read_op
from codegen.frontend.cases import with_implied
from codegen.ir.cost import kernel_cost, op_cost
from codegen.ir.op import Case
from tests.support import SPECS


def spec(name):
    return read_op((SPECS / f"{name}.kdsl").read_text())[0]


def test_a_causal_range_counts_half():
    cost = op_cost(spec("attention"), Case({"B": 4, "H": 32, "T": 4096, "D": 128}, {}))
    assert cost.flops == pytest.approx(4 * 32 * 4096**2 * 128 * 2, rel=0.01)
    assert cost.bytes == 4 * (4 * 32 * 4096 * 128) * 2


def test_loaded_ranges_share_the_tensor_that_they_index():
    rows = 64 * 8192
    cost = op_cost(spec("mla_decode"), Case({"B": 64, "N": rows, "H": 16, "D": 576}, {}))
    assert cost.flops == pytest.approx(2 * rows * 16 * (576 + 512))
    assert cost.bytes == pytest.approx(rows * 576 + 64 * 16 * (576 + 512) * 2, rel=1e-4)


def test_a_causal_range_within_a_loaded_one_counts_half_a_sequence():
    op = spec("attention_varlen")
    sizes = {"B": 8, "T": 8 * 4096, "H": 4, "KH": 4, "D": 128}
    cost = op_cost(op, with_implied(op, Case(sizes, {"X": "f16"})))
    assert cost.flops == pytest.approx(8 * 4 * 4096**2 * 128 * 2, rel=0.01)


def test_a_packed_batch_costs_what_the_same_sequences_do_side_by_side():
    op = spec("gated_delta_rule")
    heads = {"H": 2, "HV": 2, "K": 64, "V": 64, "S": 8}
    packed = Case(heads | {"B": 1, "T": 4096, "N": 8}, {"X": "bf16"})
    batched = Case(heads | {"B": 8, "T": 512, "N": 0}, {"X": "bf16"}, absent=("cu_seqlens",))
    one, other = (op_cost(op, with_implied(op, case)).flops for case in (packed, batched))
    assert one == other == pytest.approx(4096 * 2 * 4 * 64 * 64, rel=0.05)


def test_positions_cover_the_ids_once_and_tmps_count_only_by_kernel():
    op, case = spec("moe"), Case({"M": 2048, "D": 7168, "E": 32, "F": 2048, "S": 2048}, {})
    assert op_cost(op, case).flops == pytest.approx(6 * 2048 * 5 * 7168 * 2048, rel=0.01)
    assert op_cost(op, case).bytes == 2 * 7168 * (3 * 33 * 2048 + 2 * 2048 + 32)
    assert sum(kernel_cost(op, k, case).bytes for k in op.kernels) > op_cost(op, case).bytes


def test_chunks_and_generic_types():
    sizes = {"B": 4, "T": 4096, "H": 16, "K": 128, "V": 128}
    tokens = 4 * 4096 * 16
    cost = op_cost(spec("deltanet_h"), Case(sizes, {"X": "bf16"}))
    assert cost.flops == 4 * tokens * 128 * 128
    assert cost.bytes == tokens * (4 * 128 * 2 + 4 + 128 * 128 // 64 * 2)
