"""Reads a spec as it was at a git revision."""

import os
import subprocess
from pathlib import Path

from codegen.cli.errors import Failure, UsageError
from codegen.frontend.uses import files_used, text_of


def restore(spec: Path, revision: str, folder: Path) -> Path:
    """Writes the spec, the files that it used and the records beside them under `folder`."""
    spec = spec.resolve()
    found = _git(spec, revision, "rev-parse", "--verify", "--end-of-options", revision)
    commit = found.decode().strip()
    top = Path(os.fsdecode(_git(spec, revision, "rev-parse", "--show-toplevel")).rstrip("\n"))
    listed = _git(spec, revision, "ls-tree", "-rz", "--full-tree", "--name-only", commit)
    names = {top / name: name for name in os.fsdecode(listed).split("\0")}
    if spec not in names:
        raise UsageError(f"--rev {revision}: {spec.name} is not in that revision")

    def copy(path: Path) -> Path:
        return folder.joinpath(*path.parts[1:])

    def fetch(path: Path) -> str:
        """A used file outside the repository has no revisions."""
        if path in names:
            data = _git(spec, revision, "cat-file", "blob", f"{commit}:{names[path]}")
        elif path.is_relative_to(top):
            raise FileNotFoundError(path)
        else:
            data = text_of(path).encode()
        copy(path).parent.mkdir(parents=True, exist_ok=True)
        copy(path).write_bytes(data)
        return data.decode("utf-8-sig", "replace")

    folders = {path.parent for path in (spec, *files_used(spec, fetch))}
    for path in names:
        if path.parent in folders and path.name.endswith(".tune.json"):
            fetch(path)
    return copy(spec)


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
