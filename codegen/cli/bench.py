"""`gencode bench SPEC...`."""

import argparse
from pathlib import Path

from codegen.cli import specs as loading
from codegen.cli.errors import UsageError, require_libraries
from codegen.driver import Build
from codegen.frontend.uses import beside
from codegen.ir.backends import own_kernels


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
    from codegen.harness import bench, device

    passes = [(spec, build) for spec in specs for build in _passes(spec.build)]
    if device.prepare().type != "cuda":
        del passes[1:]  # the first says that timing needs a GPU
    passed = [
        bench.run(
            build,
            _path(spec, build),
            backends=options.backends if build is spec.build else own_kernels(options.backends),
            against=options.against if build is spec.build else (),
            as_json=options.json,
        )
        for spec, build in passes
    ]
    return all(passed)


def _passes(build: Build) -> list[Build]:
    """A hand-written backward op is timed only if it has `bench` lines of its own."""
    backward = build.backward() if build.backward else None
    return [build, backward] if backward and backward.op.benches else [build]


def _path(spec: loading.Spec, build: Build) -> Path:
    return beside(spec.path, build.op.span.file) if build.op.span.file else spec.path
