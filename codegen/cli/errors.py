"""The ways in which a command fails without a traceback."""

import sys
from collections.abc import Callable
from importlib.util import find_spec

RUN_EXTRA = 'install the `run` extra with `pip install ".[run]"` in gencode\'s project folder'


class UsageError(Exception):
    """The command line is wrong: exit code 2."""


class Failure(Exception):
    """The work cannot be done: exit code 1. The message is printed as it is."""


def reported(work: Callable[[], bool]) -> bool:
    """Whether the work passed. What stopped it is printed."""
    try:
        return work()
    except Failure as error:
        print(error, file=sys.stderr)
    except BrokenPipeError:
        raise
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"gencode: error: {problem}", file=sys.stderr)
    return False


def missing_libraries() -> list[str]:
    """Those of the `run` extra that are not installed. It imports none of them."""
    return [name for name in ("torch", "triton", "helion") if find_spec(name) is None]


def require_libraries(command: str) -> None:
    if missing := missing_libraries():
        raise Failure(f"gencode: error: `{command}` needs {', '.join(missing)}: {RUN_EXTRA}")
