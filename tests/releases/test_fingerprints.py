"""A record that release 1 wrote never goes stale, because no spec's fingerprint changes."""

import json
from pathlib import Path

import pytest

from codegen.frontend import read_op
from codegen.ir.walk import nodes, roots
from codegen.records.fingerprint import fingerprint

RELEASE = Path(__file__).parent / "1"
PINNED = json.loads((RELEASE / "fingerprints.json").read_text())


def read(name):
    return read_op((RELEASE / name).read_text(encoding="utf-8"))[0]


@pytest.mark.parametrize("name", PINNED)
def test_a_fingerprint_is_the_one_that_the_release_computed(name):
    assert fingerprint(read(name)) == PINNED[name]


def test_the_corpus_reaches_every_kind_of_node_that_the_release_had():
    kernels = [kernel for name in PINNED for kernel in read(name).kernels]
    kinds = {type(node).__name__ for kernel in kernels for node in nodes(*roots(kernel))}
    assert kinds >= {
        *("Const", "Symbol", "Index", "Load", "Apply", "Cast"),
        *("Reduce", "Scan", "Rank", "State"),
    }
