"""The `gencode` command. Each command is a module with `configure(parser)` and `run(options)`."""

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from codegen.cli.errors import UsageError, reported

_COMMANDS = {
    "verify": "run the kernels against the reference, on a GPU or in the CPU interpreter",
    "bench": "time the kernels on a GPU",
    "tune": "search tiles, launch options and precision; write NAME.tune.json",
    "explain": "show the plan, its reasons, and what the kernels cost on each GPU",
    "diff": "compare two specs, or one with an earlier revision",
    "new": "write a starter spec, or copy the templates out",
    "fmt": "lay specs out in one style, changing only white space",
    "lsp": "serve an editor: diagnostics, hover, definitions, completion and rename",
}
_EPILOG = "\n".join(
    [
        "other commands, each with its own --help:",
        *(f"  gencode {name:8} {summary}" for name, summary in _COMMANDS.items()),
        "\nexit codes: 0 fine; 1 a fault in a spec, drift or a failed check; 2 bad usage",
    ]
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0) if words and words[0] in _COMMANDS else "generate"
    if argv is None and name == "generate":
        # A run is short, and collecting garbage during it or at its exit would only slow it.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    command = importlib.import_module(f"codegen.cli.{name}")
    parser = argparse.ArgumentParser(
        prog=f"gencode {name}" if name in _COMMANDS else "gencode",
        description=_COMMANDS.get(name, "compile .kdsl specs into GPU kernels"),
        epilog=None if name in _COMMANDS else _EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.configure(parser)
    try:
        options = parser.parse_intermixed_args(words)
        passed = reported(lambda: command.run(options))
        sys.stdout.flush()
    except SystemExit as stop:  # argparse has printed help, or its own error
        return int(stop.code or 0)
    except UsageError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0 if passed else 1
