"""Runs aiter files against the stand-in in ./aiter, or against other things of that name."""

import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from codegen import driver
from codegen.harness import modules
from tests.support.calling import example

build = cache(driver.build)
BOARD = (0, 1, 10, 3, 78)  # commit f3be04a, which the MLA leaderboard runs


def spec(name, *changes):
    """An example spec without its leaderboard, and with some text replaced."""
    text = example(name)
    if (start := text.find("  leaderboard ")) >= 0:
        text = text[:start] + text[text.index("  sample ", start) :]
    return edit(text, *changes)


def edit(text, *changes):
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new)
    return text


@contextmanager
def importing(folder):
    """Within it, `import aiter` finds what `folder` holds."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "aiter"]:
            del sys.modules[name]

    forget()
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        try:
            yield
        finally:
            forget()


@contextmanager
def installed(arch="gfx950", release=(0, 1, 20)):
    """Gives the stand-in's record of calls. `release` counts a `.post2` as a fourth number."""
    with importing(Path(__file__).parent):
        from aiter import double, older

        older.become(release)
        double.gpu.arch, double.gpu.units = arch, 304 if arch == "gfx942" else 256
        yield double


def load(text, arch="gfx950", file="aiter_kernel.py"):
    """A spec's file, which takes whatever device it is given for that GPU."""
    module = modules.load(build(text).files[file])
    module._describe = lambda device: module._Gpu("stand-in", arch, 4, 65536)
    return module
