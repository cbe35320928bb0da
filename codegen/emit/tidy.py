"""Tidies a rendered file, so that templates need not know which helpers it uses."""

import ast
import io
import re
import tokenize

WIDTH = 100
_AMBIGUOUS = {"l", "O", "I"}


def tidy(source: str) -> str:
    """Drops unused private definitions and imports, and wraps long lines."""
    lines = source.split("\n")
    tree = ast.parse(source)
    uses = {node: _uses(node) for node in tree.body}
    live = _live(uses)
    for node in tree.body:
        if node not in live:
            _blank(lines, node)
        elif isinstance(node, ast.FunctionDef):
            for assignment in _unused_assignments(node):
                _blank(lines, assignment)
    text = "\n".join(part for line in lines if line != "\0" for part in _wrap(line.rstrip()))
    text = re.sub(r"\n{4,}", "\n\n\n", text)
    text = re.sub(r"(?m)^((?:import|from) .*)\n\n\n(?=import |from |\w+ = )", r"\1\n\n", text)
    if any(_AMBIGUOUS & uses[node] for node in live):
        text = text.replace("\n\n", "\n# ruff: noqa: E741\n\n", 1)
    return text.rstrip() + "\n"


def _uses(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name)}


def _optional_name(node: ast.stmt) -> str | None:
    """The name that a statement defines, if the file can do without it when it is unused."""
    match node:
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            return alias.asname or alias.name.partition(".")[0]
        case (
            ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
            | ast.Assign(targets=[ast.Name(id=name)])
        ) if name.startswith("_") and not name.endswith("_"):
            return name
    return None


def _live(uses: dict[ast.stmt, set[str]]) -> set[ast.stmt]:
    live = {node for node in uses if _optional_name(node) is None}
    while True:
        used = set().union(*(uses[node] for node in live))
        more = {node for node in uses if node not in live and _optional_name(node) in used}
        if not more:
            return live
        live |= more


def _unused_assignments(function: ast.FunctionDef) -> list[ast.stmt]:
    """Plain reads of a const, size or type that the function turns out not to need."""
    names = (n for n in ast.walk(function) if isinstance(n, ast.Name))
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return [
        node
        for node in function.body
        if isinstance(node, ast.Assign)
        and all(isinstance(t, ast.Name) and t.id not in read for t in node.targets)
        and not any(isinstance(n, ast.Call) for n in ast.walk(node))
    ]


def _blank(lines: list[str], node: ast.stmt) -> None:
    first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
    for number in range(first - 1, node.end_lineno or first):
        lines[number] = "\0"


def _wrap(line: str) -> list[str]:
    """Breaks a long line inside its widest brackets, at their commas."""
    if len(line) <= WIDTH or not (marks := _widest_brackets(line)):
        return [line]
    indent = " " * (len(line) - len(line.lstrip()))
    items = [line[a + 1 : b].strip() for a, b in zip(marks, marks[1:], strict=False)]
    rows = [f"{indent}    {items[0]}"]
    for item in items[1:]:
        if len(rows[-1]) + len(item) + 3 > WIDTH and item:
            rows[-1] += ","
            rows.append(f"{indent}    {item}")
        else:
            rows[-1] += f", {item}".rstrip()
    inner = [part for row in rows for part in _wrap(row)]
    return [line[: marks[0] + 1], *inner, indent + line[marks[-1] :]]


def _widest_brackets(line: str) -> list[int]:
    """The columns of the widest outer pair of brackets, and of the commas directly inside it."""
    try:
        ast.parse(re.sub(r":$", ": pass", line.strip()))
    except SyntaxError:
        return []  # part of a docstring, or of a statement that is already broken
    pairs: list[list[int]] = []
    depth = 0
    # Strings are blanked first, since Python versions tokenize f-strings differently.
    plain = re.sub(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'', lambda m: "x" * len(m[0]), line)
    for token in tokenize.generate_tokens(io.StringIO(plain).readline):
        if token.type != tokenize.OP:
            continue
        if token.string in "([{":
            depth += 1
            pairs += [[token.start[1]]] if depth == 1 else []
        elif token.string in ")]}," and depth:
            pairs[-1] += [token.start[1]] if depth == 1 else []
            depth -= token.string != ","
    marks = max(pairs, key=lambda pair: pair[-1] - pair[0], default=[])
    return marks if marks and marks[-1] - marks[0] > WIDTH // 4 else []
