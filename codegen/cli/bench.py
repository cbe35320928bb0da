"""`gencode bench SPEC...`."""

import argparse
from pathlib import Path

from codegen.cli import specs as loading
from codegen.cli.errors import UsageError, require_libraries


def configure(parser: argparse.ArgumentParser) -> None:
    loading.add_specs(parser, required=True)
    loading.add_build_options(parser)
    loading.add_backend(parser)
    parser.add_argument(
        "--against",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="also time a file that defines custom_kernel(data); may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, an object for each spec")


def run(options: argparse.Namespace) -> bool:
    for path in options.against:
        if not path.is_file():
            raise UsageError(f"--against {path}: there is no such file")
    specs = loading.compile_all(loading.find(options.specs), options)
    loading.check_backends(specs, options.backends)
    require_libraries("bench")
    from codegen.harness import bench

    passed = [
        bench.run(
            spec.build,
            spec.path,
            backends=options.backends,
            against=options.against,
            as_json=options.json,
        )
        for spec in specs
    ]
    return all(passed)
