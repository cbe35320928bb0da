"""`gencode verify [SPEC...]`."""

import argparse

from codegen.cli import specs as loading
from codegen.cli.errors import require_libraries


def configure(parser: argparse.ArgumentParser) -> None:
    loading.add_specs(parser)
    loading.add_build_options(parser)
    loading.add_backend(parser)
    parser.add_argument("--benches", action="store_true", help="check the `bench` lines too")


def run(options: argparse.Namespace) -> bool:
    specs = loading.compile_all(loading.find(options.specs), options)
    loading.check_backends(specs, options.backends)
    require_libraries("verify")
    from codegen.harness import verify

    passed = [
        verify.run(spec.build, spec.path, backends=options.backends, benches=options.benches)
        for spec in specs
    ]
    return all(passed)
