"""What the passes and the planner guarantee, read from the programs that they leave."""

import itertools
import random

import pytest

from codegen.ir import tile
from codegen.ir.bounds import at_most
from codegen.ir.build import apply, const
from codegen.ir.derived import Dot
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Index, Load, State, Symbol
from codegen.ir.walk import find, rewriter, roots
from codegen.lower.tidy import tidy
from tests.support import build, example_build


def kernels(name):
    plan = example_build(name).plan
    return {kernel.kernel.name: kernel for kernel in plan.kernels}


def body(kernel):
    return tidy(kernel.program).body


def loops(kernel):
    return [step for step in tile.steps(body(kernel)) if isinstance(step, tile.Loop)]


def tensors(steps):
    return sorted(access.tensor.name for access in tile.values_in(tile.Access, steps))


def test_exp_is_exp2_of_a_difference_that_is_scaled_afterwards():
    nodes = tile.values_in(tile.Elementwise, body(kernels("deltanet_o")["chunk_o"]))
    assert "exp" not in {node.op for node in nodes}
    scaled = [node.args[0].args[0] for node in nodes if node.op == "exp2"]
    assert "sub" in {getattr(node, "op", None) for node in scaled}


def test_a_sum_with_a_dot_is_its_accumulator_and_a_gate_joins_the_computed_side():
    first, second = find(Dot, *roots(kernels("deltanet_h")["chunk_h"].kernel))
    assert first.start is const(0.0)
    assert second.start.op == "mul" and any(isinstance(x, State) for x in second.start.args)
    raw = [side.tensor.name for side in (second.body, second.right) if isinstance(side, Load)]
    assert raw == ["k"]


def test_guards_that_the_ranges_prove_are_left_out():
    for name in ("deltanet_o", "deltanet_h", "matmul"):
        (kernel,) = kernels(name).values()
        accesses = tile.values_in(tile.Access, kernel.program.body)
        assert [access.tensor.name for access in accesses if None in access.bounds] == []


def test_decoding_takes_one_pass_with_one_load_of_each_cache_tile():
    parts = kernels("mla_decode")["attend_parts"]
    (loop,) = loops(parts)
    assert tensors(loop.body) == ["kv", "kv"]  # the latent columns, and the rotary ones
    dots = tile.values_in(tile.Matmul, loop.body)
    assert [dot.lanes[-1].index.name for dot in dots] == ["hd"] * 3


def test_the_interior_of_a_causal_loop_has_no_mask_along_its_axis():
    interior, diagonal = loops(kernels("attention")["attend"])

    def masks(loop):
        accesses = tile.values_in(tile.Access, loop.body)
        return sum(loop.counter.lane in access.bounds for access in accesses)

    assert (masks(interior), masks(diagonal)) == (0, 2)


def test_sibling_products_share_a_loop_and_one_sort_serves_all():
    moe = kernels("moe")
    assert tensors(loops(moe["expert_up"])[-1].body) == ["w_gate", "w_up", "x"]
    assert [name for name in moe if name.startswith("sort")] == ["sort_expert"]


def test_loads_are_issued_before_the_products_that_do_not_need_them():
    steps = body(kernels("deltanet_o")["chunk_o"])
    before = tuple(itertools.takewhile(lambda step: not step.body, steps))
    assert tensors(before) == ["g", "g", "v"]


def test_a_recurrence_reads_each_operand_where_its_product_needs_it():
    (loop,) = loops(kernels("deltanet_h")["chunk_h"])
    first = itertools.takewhile(lambda step: not tile.values_in(tile.Matmul, (step,)), loop.body)
    assert set(tensors(tuple(first))) & {"w", "k"} == {"w"}


@pytest.mark.parametrize(
    "spec, order", [("deltanet_o", ["b", "c", "hd", "n"]), ("attention", ["b", "hd", "i"])]
)
def test_the_grid_follows_memory(spec, order):
    (kernel,) = kernels(spec).values()
    assert [counter.index.name for counter in kernel.program.grid] == order


@pytest.mark.parametrize("index", "em")
def test_grouped_positions_and_their_id_keep_their_bounds(index):
    text = """op grouped {
      in x: f32[M, E]
      in ids: i32[M]
      out y: f32[M, E] = 0
      kernel walk {
        parallel e in E, m in positions(ids, e) by 16 {
          axis t in e + 1
          var s = 0
          for c in 3 {
            s = s * 0.5 + x[m, t]
          }
          y[m, t] = s
        }
      }
    }"""
    plan = build(text.replace("in e + 1", f"in {index} + 1")).plan
    assert plan.kernels[-1].tiles["t"].kind == "resident"


def test_a_sum_of_products_makes_one_at_a_time():
    text = """op project {
      in x: f16[H, M, D]
      in w: f16[H, D, N]
      out y: f16[M, N]
      kernel all {
        parallel m in M by auto, n in N by auto {
          axis hd in H
          axis d in D
          y[m, n] = sum(hd, d: x[hd, m, d] * w[hd, d, n])
        }
      }
      bench M = 512, N = 512, H = 8, D = 64
    }"""
    (kernel,) = build(text).plan.kernels
    (dot,) = tile.values_in(tile.Matmul, body(kernel))
    assert [lane.index.name for lane in dot.lanes] == ["m", "n"]


def test_tiled_positions_are_not_split_since_the_merge_has_its_own_tiles():
    text = """op grouped {
      in w: f32[E, N]
      in ids: i32[M]
      out y: f32[M] = 0
      kernel spread {
        parallel e in E, m in positions(ids, e) by auto {
          axis n in N by 16 split 2
          y[m] = sum(n: w[e, n])
        }
      }
    }"""
    built = build(text)
    assert [plan.kernel.name for plan in built.plan.kernels] == ["sort_ids", "spread"]
    assert [warning.code for warning in built.warnings] == ["W901"]


def test_a_sum_down_the_rows_of_a_score_is_folded_after_its_loop():
    (loop,) = loops(kernels("mla_decode")["attend_parts"])
    assert [fold.op for fold in tile.values_in(tile.Fold, loop.body)] == ["max"]


def test_every_proved_bound_holds():
    draw, size = random.Random(0), Symbol("i32", "N", "size")
    c = Index("i32", "c", "for", 0, const(0), apply("cdiv", size, 3))
    end = apply("min", apply("add", apply("mul", c, 3), 3), size)
    t = Index("i32", "t", "axis", 1, apply("mul", c, 3), end)
    points = [(n, i // 3, i) for n in range(1, 9) for i in range(n)]

    def term(depth):
        if not depth:
            return draw.choice([size, c, t, const(draw.randint(-2, 4))])
        op = draw.choice(["add", "sub", "mul", "min", "max", "floordiv", "cdiv", "mod"])
        divides = op in ("floordiv", "cdiv", "mod")
        return apply(op, term(depth - 1), draw.choice([2, 3, size]) if divides else term(depth - 1))

    claims = [(term(draw.randint(0, 2)), term(draw.randint(0, 2))) for _ in range(1500)]
    proved = [apply("le", a, b) for a, b in claims if at_most(a, b)]
    assert len(proved) > 300
    for n, chunk, token in points:
        at = rewriter(given={c: const(chunk), t: const(token)})
        assert [claim for claim in proved if not evaluate(at(claim), {"N": n})] == []
