"""Finds what only a whole build does. That can take seconds, so it has a process of its own."""

import asyncio
import multiprocessing
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from codegen import driver
from codegen.diagnostics import Diagnostic, Span, SpecError
from codegen.editor.project import Project
from codegen.emit.template_errors import TemplateError

_one_at_a_time = asyncio.Lock()


async def built(project: Project, path: Path) -> Sequence[Diagnostic]:
    """What `gencode` would say if every buffer were saved. Cancelling ends the build."""
    context = multiprocessing.get_context("spawn")
    async with _one_at_a_time:
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=_send, args=(project, path, theirs), daemon=True)
        with theirs:
            process.start()
        try:
            return await asyncio.to_thread(_receive, ours)
        finally:
            process.kill()
            process.join()


def _send(project: Project, path: Path, pipe: Connection) -> None:
    try:
        pipe.send(driver.build_file(path, text=project.read(path), read=project.read).warnings)
    except SpecError as error:
        pipe.send(error.diagnostics)
    except (TemplateError, OSError) as error:
        pipe.send([Diagnostic("", str(error), Span(), "")])


def _receive(pipe: Connection) -> Sequence[Diagnostic]:
    with pipe:
        try:
            found: Sequence[Diagnostic] = pipe.recv()
        except EOFError:
            return [Diagnostic("", "the build ended early", Span(), "run `gencode` to see why")]
    return found
