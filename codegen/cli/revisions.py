"""Reads a spec as it was at a git revision."""

import os
import subprocess
from pathlib import Path

from codegen.cli.errors import Failure, UsageError


def restore(spec: Path, revision: str, folder: Path) -> Path:
    """Writes the spec, and the tuning records that stood beside it, into `folder`."""
    spec = spec.resolve()
    found = _git(spec, revision, "rev-parse", "--verify", "--end-of-options", revision)
    commit = found.decode().strip()
    names = os.fsdecode(_git(spec, revision, "ls-tree", "-z", "--name-only", commit)).split("\0")
    if spec.name not in names:
        raise UsageError(f"--rev {revision}: {spec.name} is not in that revision")
    for name in names:
        if name == spec.name or name.endswith(".tune.json"):
            text = _git(spec, revision, "cat-file", "blob", f"{commit}:./{name}")
            (folder / name).write_bytes(text)
    return folder / spec.name


def _git(spec: Path, revision: str, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=spec.parent, capture_output=True)
    except FileNotFoundError as error:
        raise Failure("gencode: error: --rev needs git, which is not installed") from error
    if done.returncode:
        problem = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        problem = problem.replace("Needed a single revision", "git knows no such revision")
        raise UsageError(f"--rev {revision}: {problem}")
    return done.stdout
