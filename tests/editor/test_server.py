"""`gencode lsp`, as an editor meets it."""

import pytest
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException

from tests.editor.client import started
from tests.support import SPECS

PARTS = """\
op parts {
  const GAIN = 2
  in  u: f32[R, C]
  in  bias: f32 = 0
  out v: f32[R, C]
  def twice(z) = GAIN * z
  kernel add { parallel r in R, c in C by 8 { v[r, c] = u[r, c] + bias } }
}
"""
LAYER = """\
op layer {
  use "my parts/parts.kdsl"
  type X = f16 | f32
  in  a: X[M, K]
  in  b: X[K, N]
  tmp t: f32[M, N]
  out y: f32[M, N]
  kernel multiply {
    parallel m in M by 16, n in N by 16 {
      axis k in K by 16
      row = a[m, k]
      total = sum(k: row * b[k, n])
      t[m, n] = twice(total) / sum(k: abs(row))
    }
  }
  y = parts(t, bias = 1)
  precision total = tf32
  schedule multiply { tile m = 32 }
  test M = 5, N = 7, K = 3
}
"""
FORWARD = """\
op square {
  in  x: f32[N]
  out y: f32[N]
  kernel apply { parallel n in N { y[n] = x[n] ** 2 } }
  backward "back.kdsl"
  tolerance grad_x: abs = 1e-3
}
"""
BACKWARD = """\
op back {
  in  x, grad_y: f32[N]
  in  want_x: bool
  out grad_x: f32[N]
  kernel apply { parallel n in N { grad_x[n] = 2 * x[n] * grad_y[n] when want_x } }
}
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work space é")
    with started(folder) as editor:
        yield folder, editor


@pytest.fixture
def editor(workspace):
    _, editor = workspace
    yield editor
    for path in list(editor.texts):
        editor.close(path)


@pytest.fixture
def layer(workspace, request):
    """A spec that is not yet saved, beside a folder with the file that it uses."""
    folder = workspace[0] / str(abs(hash(request.node.name))) / "specs"
    (folder / "my parts").mkdir(parents=True)
    (folder / "my parts" / "parts.kdsl").write_bytes(windows(PARTS).encode())
    return folder / "layer.kdsl"


@pytest.fixture
def parts(layer):
    return layer.parent / "my parts" / "parts.kdsl"


def windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def shown(editor, path):
    return [(x.code, editor.covered(path, x.range)) for x in editor.diagnostics(path)]


def test_diagnostics_follow_the_typing(editor, layer):
    editor.type(layer, LAYER.replace("row * b", "rwo * b").replace("K = 3", "K = "))
    unknown, syntax = editor.diagnostics(layer)
    assert (editor.covered(layer, unknown.range), syntax.range.start.line) == ("rwo", 18)
    assert unknown.message.startswith("unknown name `rwo`\n")
    editor.type(layer, LAYER[: LAYER.index("k, n])")])
    assert [(x.severity, x.range.start.line) for x in editor.diagnostics(layer)] == [(1, 11)]
    editor.type(layer, LAYER.replace("precision total", "precision row"))
    assert [x.severity for x in editor.diagnostics(layer)] == [lsp.DiagnosticSeverity.Warning]
    editor.close(layer)
    assert not editor.diagnostics(layer)


def test_a_used_buffer_goes_before_its_file(editor, layer, parts):
    editor.type(layer, LAYER)
    assert shown(editor, layer) == []
    editor.type(parts, PARTS.replace("+ bias", "+ bais"))
    (found,) = editor.diagnostics(layer)
    assert editor.covered(layer, found.range) == 'use "my parts/parts.kdsl"'
    place = found.related_information[0].location
    assert (place.uri, editor.covered(parts, place.range)) == (parts.as_uri(), "bais")
    editor.close(parts)
    assert shown(editor, layer) == []
    parts.write_text(PARTS.replace("twice", "double"))
    event = lsp.FileEvent(parts.as_uri(), lsp.FileChangeType.Changed)
    editor.client.workspace_did_change_watched_files(lsp.DidChangeWatchedFilesParams([event]))
    assert shown(editor, layer) == [("E101", "twice")]


@pytest.mark.slow
def test_a_pause_brings_what_only_a_build_finds(editor, layer, parts):
    editor.type(parts, PARTS.replace("twice", "unsaved"))
    editor.type(layer, LAYER.replace("twice", "unsaved").replace("tile m = 32", "warps = 1024"))
    assert shown(editor, layer) == []
    (found,) = editor.diagnostics(layer)
    assert found.code.startswith("W9") and found.range.start.line == 17


def test_a_buffer_without_a_file_and_a_file_of_defs(editor):
    editor.type("untitled:Untitled-1", "op defs { def f(x) = x + }")
    assert [x.code[0] for x in editor.diagnostics("untitled:Untitled-1")] == ["E"]
    editor.type("untitled:Untitled-1", "op defs { def f(x) = x + 1 }")
    assert not editor.diagnostics("untitled:Untitled-1")


@pytest.mark.parametrize("encoding", ["utf-16", pytest.param("utf-8", marks=pytest.mark.slow)])
def test_positions_count_as_the_editor_does(editor, layer, encoding):
    def check(editor):
        (layer.parent / "é😀.kdsl").write_text("op defs { def f(x) = x }", encoding="utf-8")
        text = '\ufeffop g { use "é😀.kdsl" } # \u2028 \f\r\n'
        line = 'leaderboard "é😀" on H100 { data = u }'
        editor.type(layer, windows(PARTS.replace("parts {\n", f"parts {{ {line}\n# \u2028\f\n")))
        assert "tensor `u`" in editor.hover(layer, "data = ^u")
        wanted = editor.texts[layer].replace("= u", "= w").replace(" u:", " w:")
        assert editor.renamed(layer, "= ^u[r", "w") == {layer: wanted}
        editor.type(layer, text.replace('" }', '" 😀 }'))
        assert shown(editor, layer) == [("E002", "😀")]

    if encoding == editor.encoding:
        check(editor)
    else:
        with started(layer.parent, encoding) as other:
            check(other)


def test_hover_gives_types_axes_and_dots(editor, layer):
    editor.type(layer, LAYER)
    for place, wanted in {
        "= ^a[m": "in  a: X[M, K]\n```\ntensor `a`: X, with 2 dimensions, where `X` is f16 | f32",
        "(k: r^ow": "value `row`: f32 along `k`, for each `m`",
        "twice(total^)": "value `total`: f32, along no axis, for each `m` and `n`",
        "sum(^k": "axis `k`: i32, over `0 .. K`",
        "^twice": "def twice(z) = GAIN * z\n```\ndef `twice` of parts.kdsl",
        "= s^um": "A dot over `k`, accumulated in f32. It is multiplied in f16 when X = f16; tf32 ",
        "/ ^sum": "Not a dot",
    }.items():
        assert wanted in editor.hover(layer, place)
    assert editor.hover(layer, "ker^nel") is None


def test_hover_on_a_half_written_file(editor, layer):
    editor.type(layer, LAYER[: LAYER.index("/ sum")] + "* (")
    assert "f32 along `k`" in editor.hover(layer, "^row * b")
    assert "without errors" in editor.hover(layer, "^sum")


def test_hover_in_chunks_gives_the_precision_that_they_get(editor, layer):
    editor.type(layer, (SPECS / "gla.kdsl").read_text())
    found = editor.hover(layer, "^sum(")
    assert "runs in chunks" in found and "- bf16 when X = bf16; f16 when X = f16" in found


def test_definitions_and_references(editor, layer, parts):
    editor.type(layer, LAYER)
    for place, (path, line, word) in {
        "(k: ^row": (layer, 10, "row"),
        "test ^M": (layer, 3, "M"),
        "tile ^m": (layer, 8, "m"),
        "^twice": (parts, 5, "twice"),
        "= ^parts(": (parts, 0, "parts"),
        "^bias = 1": (parts, 3, "bias"),
        'use "my ^parts': (parts, 0, ""),
    }.items():
        (found,) = editor.definition(layer, place)
        assert (found.uri, found.range.start.line) == (path.as_uri(), line)
        assert editor.covered(path, found.range) == word
    assert editor.definition(layer, "^abs") == []
    assert [x.range.start.line for x in editor.references(layer, "^total =")] == [12, 16]


@pytest.mark.parametrize(
    ("old", "typed", "offered", "absent"),
    [
        ("row * b[k, n])", "ro^", "row k m b twice exp K", "total multiply parts kernel"),
        ("row = a[m, k]", "^", "axis for var t", "const exp"),
        ("row = a[m, k]", "row = max(1,\n^", "m exp", "axis"),
        ("test M = 5", "^\ntest M = 5", "const kernel grad parts", "row for"),
        ("X[K, N]", "^", "X bf16", "a exp"),
        ("total = tf32", "^", "dot total", "exp"),
        ("= tf32", "= tf32 | b^", "bf16x3 ieee", "b"),
        ("tile m = 32", "tile m = 32, ^", "warps split", "parallel"),
        ("tile m = 32", "tile ^", "m n k", "row warps"),
        ("multiply { tile m = 32 }", "multiply on ^", "sm90", "M"),
        ("test M", "backend amd = ^\ntest M", "aiter triton", "helion"),
        ("row = a[m, k]", "# ro^", "", "row axis"),
    ],
)
def test_completion(editor, layer, old, typed, offered, absent):
    text = LAYER.replace(old, typed)
    editor.type(layer, text.replace("^", ""))
    found = editor.completions(layer, text)
    assert found >= set(offered.split()) and not found & set(absent.split())


def test_rename_reaches_settings_and_other_files(editor, layer, parts):
    editor.type(layer, LAYER)
    assert editor.renamed(layer, "^total =", "s") == {layer: LAYER.replace("total", "s")}
    assert "tile i = 32" in editor.renamed(layer, "parallel ^m", "i")[layer]
    wanted = {layer: LAYER.replace("bias", "shift"), parts: windows(PARTS)[1:]}
    wanted[parts] = wanted[parts].replace("bias", "shift")
    assert editor.renamed(layer, "^bias", "shift") == wanted
    layer.write_text(LAYER)
    editor.close(layer)
    editor.type(parts, PARTS)
    assert editor.renamed(parts, "^twice", "f")[layer] == LAYER.replace("twice", "f")


@pytest.mark.parametrize(
    ("text", "place", "new", "reason"),
    [
        (LAYER, "^row =", "total", "already declared"),
        (LAYER, "^row =", "abs", "would say"),
        (LAYER, "^row =", "kernel", "cannot be a name"),
        (LAYER, "^row =", "é", "cannot be a name"),
        (LAYER, "^total =", "dot", "already means"),
        (LAYER, "^twice", "abs", "already means"),
        (PARTS, "twice(^z", "GAIN", "already means"),
        (PARTS.replace("+ bias", "+ min(bias, inf)"), "^GAIN", "inf", "already means"),
        (LAYER.replace("abs(row))", "abs(row)"), "^row =", "r", "syntax error"),
    ],
    ids=range(9),
)
def test_rename_refuses_a_clash_or_a_capture(editor, layer, text, place, new, reason):
    editor.type(layer, text)
    with pytest.raises(JsonRpcException, match=reason):
        editor.renamed(layer, place, new)


def test_rename_keeps_a_backward_op_in_step(editor, layer):
    back = layer.with_name("back.kdsl")
    editor.type(layer, FORWARD)
    editor.type(back, BACKWARD)
    wanted = {layer: FORWARD.replace("x", "z"), back: BACKWARD.replace("x", "z")}
    assert editor.renamed(layer, "in  ^x", "z") == wanted == editor.renamed(back, "in  ^x", "z")
    # Alone, this would be a sound backward op that is handed the result for the input.
    with pytest.raises(JsonRpcException, match="already declared"):
        editor.renamed(back, "in  ^x", "y")
    with pytest.raises(JsonRpcException, match="forward op"):
        editor.renamed(back, "^grad_y", "y")


def test_formatting(editor, layer):
    editor.type(layer, windows(LAYER.replace("  ", " ").replace(" = ", "=") + "# 😀"))
    assert editor.formatted(layer) == windows(LAYER + "# 😀\n")
    editor.type(layer, "op  f {")
    assert editor.formatted(layer) == "op  f {"
