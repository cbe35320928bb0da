"""From a checked op to a finished plan: its kernels, the library's calls, and the back ends."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from codegen.ir.backends import BACKENDS
from codegen.ir.op import Leaderboard, Op
from codegen.library.calls import find_calls
from codegen.passes.chunks import chunks
from codegen.passes.chunks.parts import split_chunks
from codegen.passes.variants import variants
from codegen.plan.backend import choose_backends, unmet_backends
from codegen.planner.checks import plan_checks
from codegen.planner.detour import plan_detour
from codegen.planner.kernels import Trace, plan_kernels, untraced
from codegen.planner.plans import KernelPlan, Plan
from codegen.planner.waste import wasted
from codegen.planner.wide import widen

__all__ = ["KernelPlan", "Plan", "Trace", "board_backend", "make_plan", "untraced"]


def make_plan(
    written: Op, trace: Trace = untraced, folders: Iterable[Path] = (), judged: bool = True
) -> Plan:
    """`trace` sees the op as written and after each pass. `folders` hold the library's patterns.

    An op that the compiler derived is not `judged` for wasted work.
    """
    calls, offer = find_calls(written, folders)
    varied = variants(written, [name for call in calls for name in (call.kernel, *call.absorbed)])
    chunked = chunks(varied)
    op, unsplit = split_chunks(chunked.op)
    added = {kernel.name for kernel in op.kernels} - {kernel.name for kernel in varied.kernels}
    plan = widen(op, plan_kernels(op, trace), added)
    warnings = *dict.fromkeys([*chunked.warnings, *unsplit]), *plan.warnings
    plan = replace(
        plan,
        checks=tuple(plan_checks(written, plan)),
        choices=choose_backends(written, offer),
        stepwise=tuple(chunked.stepwise),
        notes=tuple(chunked.notes),
        warnings=(
            *warnings,
            *unmet_backends(written, offer),
            *(wasted(written, plan, chunked.changed) if judged else ()),
        ),
    )
    return replace(plan, detour=plan_detour(plan, calls)) if calls else plan


def board_backend(board: Leaderboard, plan: Plan) -> str:
    """A board rewrites its inputs between calls, so nothing can be prepared ahead."""
    backend = BACKENDS[plan.choices[board.target].backend]
    if backend.pipelines:  # a board's GPU is seldom a Hopper
        return "triton"
    prepares = plan.detour and any(call.pattern.prepared for call in plan.detour.calls)
    return backend.kernels if prepares else backend.name
