"""`gencode explain SPEC`."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from codegen.cli import specs as loading
from codegen.cli.errors import RUN_EXTRA, UsageError, missing_libraries
from codegen.driver import Build
from codegen.emit.spec import Unprintable, spec_text
from codegen.ir.backends import SERVED
from codegen.ir.cost import op_cost
from codegen.ir.op import Case, Op
from codegen.ir.targets import TARGETS
from codegen.passes.chunks import chunks
from codegen.passes.chunks.parts import split_chunks
from codegen.passes.variants import variants
from codegen.report import facts, gradients, passes, sharding, text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", type=Path, help="a .kdsl file")
    loading.add_build_options(parser)
    parser.add_argument("--target", choices=list(SERVED), help="explain this target only")
    parser.add_argument(
        "--arch",
        dest="archs",
        choices=list(TARGETS),
        action="append",
        help="compile for this GPU only; may be repeated",
    )
    parser.add_argument(
        "--bench",
        metavar="N",
        type=int,
        help="compile at the Nth `bench` line (default: the one with the most work)",
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out shared memory, registers and spills"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--ir", action="store_true", help="print each pass's output instead")
    instead(
        "--chunked", action="store_true", help="print instead a spec with its chunks written out"
    )
    instead("--backward", action="store_true", help="print instead the backward pass, as a spec")


def run(options: argparse.Namespace) -> bool:
    (spec,) = loading.compile_all([loading.one(options.spec)], options)
    build = spec.build
    if options.ir:
        stages = passes.stages(build.op)
        print(json.dumps(stages, indent=2) if options.json else passes.as_text(stages))
        return True
    if options.chunked:
        _print_spec(split_chunks(chunks(variants(build.op)).op)[0], options)
        return True
    if options.backward:
        _print_backward(build, options)
        return True
    found = _explained(build, options, options.bench)
    found["sharding"] = sharding.describe(build.op)
    if not options.json and (lines := sharding.summary(found["sharding"])):
        print("", *lines, sep="\n")
    if build.training and build.backward:
        about = gradients.describe(build.training)
        if not options.json:
            print("", *gradients.summary(about), "", sep="\n")
        number = None if about["file"] else options.bench
        found["backward"] = about | _explained(build.backward(), options, number)
    if options.json:
        print(json.dumps(found, indent=2))
    return True


def _explained(build: Build, options: argparse.Namespace, bench: int | None) -> facts.Facts:
    """Unless JSON is asked for, it prints them as they come."""
    case = _case(build.op, bench)
    found = facts.describe(build.op, build.plan)
    for cost, work in zip(found["costs"], _generated(build, options), strict=True):
        cost["generated"] = work
    if options.target:
        found["targets"] = {options.target: found["targets"][options.target]}
    if not options.json:
        print(text.plan(found), end="\n\n", flush=True)
    found["resources"] = _resources(build, case, options)
    if not options.json:
        print(text.resources(found["resources"]))
    return found


def _print_backward(build: Build, options: argparse.Namespace) -> None:
    if build.training is None:
        raise UsageError(f"{options.spec} has no gradients: add a line such as `grad x`")
    summary = gradients.summary(gradients.describe(build.training))
    _print_spec(replace(build.training.backward, comment="\n".join(summary)), options)


def _print_spec(op: Op, options: argparse.Namespace) -> None:
    try:
        written = spec_text(op)
    except Unprintable as error:
        raise UsageError(f"{options.spec}: {error}") from None
    print(json.dumps({"spec": written}) + "\n" if options.json else written, end="")


def _case(op: Op, number: int | None) -> Case | None:
    if number is None:
        costs = [(op_cost(op, case), case) for case in op.benches or op.tests]
        return max(costs, key=lambda x: (x[0].flops, x[0].bytes))[1] if costs else None
    if not 1 <= number <= len(op.benches):
        raise UsageError(f"--bench {number}: the spec has {len(op.benches)} `bench` line(s)")
    return op.benches[number - 1]


def _archs(options: argparse.Namespace) -> list[str]:
    usual = (t.arch for t in TARGETS.values() if t.explained and options.target in (None, t.vendor))
    return list(dict.fromkeys(options.archs or usual))


def _generated(build: Build, options: argparse.Namespace) -> list[facts.Facts]:
    """For each `bench` line. Only a generated file can say which configs it picks."""
    cases, archs = build.op.benches, _archs(options)
    if options.no_compile or not (archs and cases) or missing_libraries():
        return [facts.generated(build.plan, case, None, None) for case in cases]
    from codegen.report import configs

    arch = next((arch for arch in archs if TARGETS[arch].peak), archs[0])
    picked = zip(cases, configs.picked(build, cases, arch), strict=True)
    return [facts.generated(build.plan, case, chosen, arch) for case, chosen in picked]


def _resources(build: Build, case: Case | None, options: argparse.Namespace) -> facts.Facts:
    archs = _archs(options)
    if options.no_compile:
        skipped = "--no-compile was given"
    elif not archs:
        skipped = "this target names no GPU; give one with --arch"
    elif case is None:
        skipped = "the spec has no `bench` or `test` line to give sizes"
    elif missing := missing_libraries():
        skipped = f"they need {', '.join(missing)}; {RUN_EXTRA}"
    else:
        from codegen.report import resources

        gpus = resources.compile_for(build, case, archs)
        return {"skipped": None, "case": case.settings, "gpus": gpus}
    return {"skipped": skipped, "case": None, "gpus": []}
