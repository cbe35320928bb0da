"""What the server calls, at every name of real specs, and as they are typed."""

import re
from collections import Counter

import pytest

from codegen.editor import products
from codegen.editor.completion import completions
from codegen.editor.hover import hover
from codegen.editor.project import Project
from codegen.editor.rename import Refused, _written, rename
from codegen.frontend.builtins import CALLABLE, CONSTANTS
from codegen.ir.maths import Reduce
from codegen.ir.op import DRAWS
from codegen.ir.walk import find, roots
from codegen.planner import make_plan
from codegen.report.maths import expression
from tests.support import ROOT, SPECS

pytestmark = pytest.mark.slow

FILES = sorted([*SPECS.glob("*.kdsl"), *ROOT.glob("tests/used/*.kdsl")])
FRESH = "zz9"
WORDS = ("positions", "offsets", "none", "dot", "arange", "batched")


@pytest.fixture(params=FILES, ids=lambda path: path.stem)
def path(request):
    return request.param


def maths(op):
    return [[expression(x) for x in roots(kernel)] for kernel in op.kernels]


def test_each_name_has_a_meaning_and_can_be_renamed(path):
    project = Project({})
    mentions, op = project.names(path).mentions, project.checked(path).op
    unknown = {x.node.text for x in mentions if not x.targets}
    assert unknown <= {*CALLABLE, *CONSTANTS, *DRAWS, *WORDS}
    for mention in {x.targets[0]: x for x in mentions if x.targets}.values():
        old = mention.targets[0].name
        assert f"`{old}`" in hover(project, path, mention)
        places = rename(project, mention, FRESH)
        texts = {file: _written(project.source(file).lines, x, FRESH) for file, x in places.items()}
        after = project.edited(texts).checked(path).op
        assert op is None or str(maths(after)).replace(FRESH, old) == str(maths(op))


def test_a_rename_to_a_name_in_use_keeps_the_maths_or_is_refused(path):
    project = Project({})
    mentions, op = project.names(path).mentions, project.checked(path).op
    words = sorted({x.node.text for x in mentions})

    def shape(op):
        return [Counter(type(x) for x in find(object, *roots(kernel))) for kernel in op.kernels]

    for n, mention in enumerate({x.targets[0]: x for x in mentions if x.targets}.values()):
        for new in words[n % 30 :: 30]:
            try:
                places = rename(project, mention, new)
            except Refused:
                continue
            texts = {x: _written(project.source(x).lines, at, new) for x, at in places.items()}
            assert op is None or shape(project.edited(texts).checked(path).op) == shape(op)


def test_each_beginning_of_a_spec_gets_answers(path):
    text = path.read_text()
    for stop in [x.end() for x in re.finditer(r"\w+|\S", text)][::23]:
        project = Project({path: text[:stop]})
        names = project.names(path)
        point = len(names.source.lines), len(names.source.lines[-1]) + 1
        assert all(word.text.isidentifier() for word in completions(names, point))
        checked = project.checked(path)
        assert checked.op or checked.diagnostics or "kernel" not in text[:stop]
        for mention in (x for x in names.mentions[-4:] if x.targets):
            assert mention.targets[0].name in hover(project, path, mention)


def test_marking_a_sum_changes_no_dot(path):
    checked = Project({}).checked(path)
    op, plain = checked.op, set()

    def dots(op):
        found = (x for k in make_plan(op, judged=False).kernels for x in products._dots(op, k))
        return {(dot.axis.name, how) for dot, how in found}

    for kernel in op.kernels if op else ():
        sums = {x for x in find(Reduce, *roots(kernel)) if x.op == "sum"}
        plain |= sums - set(products._in_chunks(checked, kernel))
    assert not plain or dots(products._marked(op, plain, 1)) == dots(op)
