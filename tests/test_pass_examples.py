"""Each pass's module begins with a worked example: a spec's lines, and what it leaves of them."""

import inspect
import re

import pytest

from codegen import gradients
from codegen.emit.spec import spec_text
from codegen.frontend import read_op
from codegen.passes import PASSES
from codegen.passes.chunks import chunks
from codegen.report.maths import op_lines


def worked(rewrite, spec):
    """The IR before and after a pass, less the tensors that the spec declares itself."""
    written, _ = read_op(f"op example {{\n{spec}\n}}")
    op = written
    for earlier in PASSES[: PASSES.index(rewrite)]:
        op = earlier(op)
    return [op_lines(x)[len(written.tensors) :] for x in (op, rewrite(op))]


@pytest.mark.parametrize("rewrite", PASSES, ids=lambda rewrite: rewrite.__name__)
def test_a_pass_does_what_its_example_shows(rewrite):
    spec, shown = inspect.getmodule(rewrite).__doc__.partition("Before:")[2].split("After:")
    before, after = worked(rewrite, spec)
    assert before != after
    assert " ".join(after).split() == shown.split()


def test_chunks_does_what_its_example_shows():
    spec, shown = inspect.getmodule(chunks).__doc__.partition("Before:")[2].split("After:")
    printed = spec_text(chunks(read_op(f"op example {{\n{spec}\n}}")[0]).op)
    assert re.sub("#.*", "", printed[printed.index("tmp") :]).split()[:-1] == shown.split()


def test_gradients_do_what_their_example_shows():
    spec, shown = gradients.__doc__.partition("Before:")[2].split("After:")
    backward = gradients.training(read_op(f"op example {{\n{spec}\n}}")[0]).backward
    assert " ".join(op_lines(backward)[len(backward.tensors) :]).split() == shown.split()
