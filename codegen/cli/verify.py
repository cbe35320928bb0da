"""`gencode verify [SPEC...]`."""

import argparse
from pathlib import Path

from codegen.cli import specs as loading
from codegen.cli.errors import Failure, UsageError, require_libraries


def configure(parser: argparse.ArgumentParser) -> None:
    loading.add_specs(parser)
    loading.add_build_options(parser)
    loading.add_backend(parser)
    parser.add_argument("--benches", action="store_true", help="check the `bench` lines too")
    parser.add_argument(
        "--against",
        metavar="FILE.py:FUNCTION",
        type=_function,
        help="check one spec's kernels against your own PyTorch too",
    )


def _function(text: str) -> tuple[Path, str]:
    file, _, name = text.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected FILE.py:FUNCTION, not {text!r}")
    if not Path(file).is_file():
        raise argparse.ArgumentTypeError(f"{file} does not exist")
    return Path(file), name


def run(options: argparse.Namespace) -> bool:
    paths = loading.find(options.specs)
    if options.against and len(paths) > 1:
        raise UsageError("--against has the function of one op: name its spec")
    specs = loading.compile_all(paths, options)
    loading.check_backends(specs, options.backends)
    require_libraries("verify")
    from codegen.harness import against, device, verify

    device.prepare()  # before the user's file can import Triton
    try:
        oracle = options.against and against.Oracle.load(*options.against)
    except against.OracleError as error:
        raise Failure(f"gencode: error: {error}") from error
    choices = {"backends": options.backends, "benches": options.benches, "against": oracle}
    passed = [verify.run(spec.build, spec.path, **choices) for spec in specs]
    return all(passed)
