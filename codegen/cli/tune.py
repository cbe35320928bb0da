"""`gencode tune SPEC...`."""

import argparse
import math

from codegen.cli import specs as loading
from codegen.cli.errors import UsageError, require_libraries
from codegen.frontend.uses import beside
from codegen.ir.backends import own_kernels


def configure(parser: argparse.ArgumentParser) -> None:
    loading.add_specs(parser, required=True)
    loading.add_backend(parser)
    parser.add_argument(
        "--budget",
        metavar="SECONDS",
        type=float,
        default=60.0,
        help="how long to search, for each spec and each backward pass (default: 60)",
    )


def run(options: argparse.Namespace) -> bool:
    if not 0 < options.budget < math.inf:
        raise UsageError(f"--budget must be a positive number of seconds, not {options.budget:g}")
    specs = loading.compile_all(loading.find(options.specs), options)
    loading.check_backends(specs, options.backends)
    require_libraries("tune")
    from codegen.harness import device
    from codegen.tuning import search

    passed = []
    for spec in specs:
        passed.append(search.run(spec.path, budget=options.budget, backends=options.backends))
        if not passed[-1] and device.prepare().type != "cuda":
            break  # it has said that tuning needs a GPU
        if spec.build.training and (op := spec.build.training.backward).benches:
            path = beside(spec.path, op.span.file) if op.span.file else spec.path
            backends, derived = own_kernels(options.backends), not op.span.file
            passed.append(
                search.run(path, budget=options.budget, backends=backends, backward=derived)
            )
    return all(passed)
