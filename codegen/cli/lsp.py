"""`gencode lsp`: the language server, on standard input and output."""

import argparse
import os
import sys
from importlib.util import find_spec

from codegen.cli.errors import Failure


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="the default, which some editors pass")


def run(options: argparse.Namespace) -> bool:
    if find_spec("pygls") is None:
        raise Failure(
            "gencode: error: `lsp` needs pygls: install the `lsp` extra with "
            '`pip install ".[lsp]"` in gencode\'s project folder'
        )
    from codegen.editor.server import server

    # The protocol has the pipe to itself, and closes it. Anything that is printed goes to the log.
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as pipe:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        server.start_io(stdout=pipe)
    return True
