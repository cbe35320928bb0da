"""The linker: what a generated file holds, in what order, and how definitions are specialised."""

import builtins
import itertools
import re
import symtable
from functools import cache

import pytest

from codegen import driver
from codegen.emit import features, runtime
from codegen.emit.link import MARK
from codegen.emit.names import RESERVED
from codegen.emit.specialise import specialise
from codegen.emit.template_errors import TemplateError
from codegen.emit.templates import PACKAGED, Templates
from codegen.harness import modules
from codegen.runtime import facts
from tests.support import KERNEL_BACKENDS, SPECS
from tests.support.calling import edited, full
from tests.support.command import SCALE

FACTS = {name: x for name, x in vars(facts).items() if re.fullmatch("_[A-Z_]+", name)}


@cache
def files(name):
    return driver.build_file(SPECS / f"{name}.kdsl").files


def defined(text):
    return re.findall(r"(?m)^(?:def |class )?(\w+)(?= = |\(|:)", text)


def global_names(table):
    found = {x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()}
    return found.union(*map(global_names, table.get_children()))


def with_template(folder, name, old, new, spec=SCALE):
    (folder / name).write_text(edited((PACKAGED / name).read_text(), old, new))
    return driver.build(spec, templates=Templates(folder)).files


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_a_file_begins_with_its_kernels_and_ends_with_the_run_time_code(backend):
    above, below = files("rmsnorm")[f"{backend}_kernel.py"].split(MARK)
    names = defined(above)
    assert names[0] == "_normalise_kernel" and names[-1] == "_backward"
    assert names[names.index("rmsnorm") + 1].endswith("_kernel_backward")
    assert names.index("_TUNED") < names.index("_normalise_launch") < names.index("_call")
    assert "_bind" in defined(below) and "_bind" not in names


def test_a_file_holds_only_what_its_op_uses():
    plain, listed = driver.build(SCALE).files["triton_kernel.py"], files("moe")["triton_kernel.py"]
    for part in ("_table(", "_members(", '["launch_pdl"]', "def _dot("):
        assert part in listed and part not in plain
    assert "_stand_in" not in plain and "_blocks" not in plain and "_HAS_" not in plain + listed
    assert "_repair_interpreter" in listed
    assert not re.search("interpreter import|_repair|__gencode__", files("moe")["submission.py"])


@pytest.mark.parametrize("template", runtime.KINDS)
def test_the_run_time_code_reads_no_name_that_a_spec_could_take(template):
    kind = runtime.KINDS[template]
    names = [name for module in kind.modules for name in runtime.module(module).definitions]
    assert len(names) == len(set(names))
    # Templates make such names of a spec's kernels and arguments.
    assert not [x for x in names if re.search("^_kernel_|._(kernel|launch|persistent|default)$", x)]
    dialect = Templates().dialect(kind.dialect) if kind.dialect else None
    for flag, modes in itertools.product([True, False], [(), ("fp8",), FACTS["_MODES"]]):
        chosen = {k: flag if isinstance(x, bool) else x for k, x in FACTS.items()}
        code = runtime.Runtime(kind, chosen | {"_MODES": modes}, dialect)
        for name in names:
            text = code.text(name)
            read = global_names(symtable.symtable(text, name, "exec"))
            assert text.isascii() and {x for x in read if x[0] != "_"} <= RESERVED, name


@pytest.mark.parametrize("name", ["moe", "mla_decode", "deltanet_o"])
def test_every_name_that_a_file_reads_is_defined(name):
    for filename, text in files(name).items():
        table = symtable.symtable(text, filename, "exec")
        bound = {x.get_name() for x in table.get_symbols() if x.is_assigned() or x.is_imported()}
        assert global_names(table) <= bound | vars(builtins).keys(), filename


CHAIN = """\
def f(x: int, *rest: str, scale: float = 1.0) -> int:
    total: int = 0  # it stays
    if A and x:
        total = 1
    elif "b" in B:
        total = 2  # type: ignore[misc]
    elif not A or rest:
        total = 3
    else:
        total = 4
    return total if A else -total
"""


@pytest.mark.parametrize(
    ("a", "b", "body"),
    [
        (False, (), "total = 3|return -total"),
        (False, ("b",), "total = 2|return -total"),
        (True, ("b",), "if x:|    total = 1|else:|    total = 2|return total"),
        (
            True,
            (),
            "if x:|    total = 1|elif rest:|    total = 3|else:|    total = 4|return total",
        ),
    ],
)
def test_facts_decide_branches_and_types_go(a, b, body):
    lines = ["def f(x, *rest, scale=1.0):", "total = 0  # it stays", *body.split("|")]
    assert specialise(CHAIN, {"A": a, "B": b}, None) == "\n    ".join(lines) + "\n"


def test_a_templates_own_definition_wins_and_may_use_the_run_time_code(tmp_path):
    mine = "def _allocate(name, shape, dtype, device, zeroed):\n"
    mine += "    raise KeyError(_power_of_two(_cdiv(shape[1], 2)))\n"
    hook = "{% macro helpers() %}\n"
    text = with_template(tmp_path, "call.jinja", hook, hook + mine)["triton_kernel.py"]
    assert defined(text).count("_allocate") == 1
    with pytest.raises(KeyError, match="8"):
        modules.load(text).scale(full((3, 11), 1))


def test_what_a_statement_needs_on_import_comes_before_it(tmp_path):
    hook = "{% macro helpers() %}\n"
    built = with_template(tmp_path, "call.jinja", hook, hook + "\n\nEARLY = _target('sm90').warp\n")
    for text in built.values():
        assert modules.load(text).EARLY == 32 and text.count(MARK) == 1


def test_imports_are_added_in_order(tmp_path):
    built = with_template(tmp_path, "triton_kernel.py.jinja", "import math\n", "")
    assert built == driver.build(SCALE).files


def test_an_edited_dialect_spells_the_device_functions(tmp_path):
    spec, name = edited(SCALE, "x[m, n] * FACTOR", "softplus(x[m, n])"), "triton_dialect.jinja"
    text = with_template(tmp_path, name, '"libdevice.log1p"', '"tl.log"', spec)["triton_kernel.py"]
    assert "tail = tl.log(" in text
    older = with_template(tmp_path, name, '{% set log1p = "libdevice.log1p" %}', "", spec)
    assert older == driver.build(spec).files
    with pytest.raises(TemplateError, match=f"{name}: error: this renders invalid Python"):
        with_template(tmp_path, name, '"libdevice.log1p"', '"a b"', spec)


def test_a_feature_that_a_copy_lacks_is_an_error_that_names_it(tmp_path):
    (tmp_path / "mine.jinja").write_text("x = 1\n")
    (tmp_path / "launch.jinja").write_text("{# supports: other, lazy_tensors #}")
    assert "x = 1" in Templates(tmp_path).render("mine.jinja", features=["lazy_tensors"])
    (tmp_path / "launch.jinja").write_text("{# supports: other #}")
    with pytest.raises(TemplateError, match=r"launch\.jinja: error: this template cannot express"):
        Templates(tmp_path).render("mine.jinja", features=["lazy_tensors"])


def test_the_packaged_templates_support_every_feature():
    for name, feature in features.FEATURES.items():
        for template in feature.templates:
            assert name in features.supported((PACKAGED / template).read_text())
