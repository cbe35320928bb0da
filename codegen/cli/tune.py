"""`gencode tune SPEC...`."""

import argparse
import math

from codegen.cli import specs as loading
from codegen.cli.errors import UsageError, require_libraries


def configure(parser: argparse.ArgumentParser) -> None:
    loading.add_specs(parser, required=True)
    loading.add_backend(parser)
    parser.add_argument(
        "--budget",
        metavar="SECONDS",
        type=float,
        default=60.0,
        help="how long to search, for each spec (default: 60)",
    )


def run(options: argparse.Namespace) -> bool:
    if not 0 < options.budget < math.inf:
        raise UsageError(f"--budget must be a positive number of seconds, not {options.budget:g}")
    specs = loading.compile_all(loading.find(options.specs), options)
    loading.check_backends(specs, options.backends)
    require_libraries("tune")
    from codegen.tuning import search

    passed = [
        search.run(spec.path, budget=options.budget, backends=options.backends) for spec in specs
    ]
    return all(passed)
