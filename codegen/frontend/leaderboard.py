"""The `leaderboard` declaration: a board, its GPU, and how its `data` holds the op's arguments."""

import re
from collections.abc import Iterator

from codegen.diagnostics import Span
from codegen.frontend import expressions, syntax
from codegen.frontend.choices import is_one_of, once_each
from codegen.frontend.codes import Code
from codegen.frontend.context import LEADERBOARD, Context
from codegen.frontend.report import listing
from codegen.ir.maths import Tensor
from codegen.ir.op import FORBIDDEN, Item, Leaderboard, Op, Scalar

_GPUS = ("T4", "L4", "A100", "H100", "B200", "B200_Nebius", "MI300", "MI355X")
_LAST_POSITION = 255
Path = tuple[int | str, ...]


def leaderboard(spec: syntax.Spec, op: Op, context: Context) -> Leaderboard | None:
    lines = ((syntax.Name(x.span, "leaderboard"), x) for x in spec.all(syntax.Leaderboard))
    found = [_Checker(op, context).run(line) for line in once_each(lines, context.report)]
    return found[0] if found else None


class _Checker:
    def __init__(self, op: Op, context: Context) -> None:
        self._op, self._context, self._report = op, context, context.report
        self._items: dict[str, list[Item]] = {"data": [], "result": []}

    def run(self, line: syntax.Leaderboard) -> Leaderboard:
        errors = self._report.errors
        self._check_names(line)
        for mapping in (x for x in line.body if isinstance(x, syntax.Mapping)):
            if is_one_of(mapping.root, self._items, "a part of a leaderboard", self._report):
                for path, node in self._paths(mapping):
                    self._add(mapping.root.text, path, node)
        data, results = self._items.values()
        if not results:
            several = len(self._op.outputs) > 1
            results = [Item((n,) * several, t) for n, t in enumerate(self._op.outputs)]
        elif self._report.errors == errors:
            self._check_results(line, data, results)
        if self._report.errors == errors and not self._report.doubtful:
            self._check_complete(line, data)
        return Leaderboard(line.name.text[1:-1], line.gpu.text, tuple(data), tuple(results))

    def _bad(self, span: Span, message: str, remedy: str) -> None:
        self._report.add(Code.BAD_LEADERBOARD, span, message, remedy)

    def _check_names(self, line: syntax.Leaderboard) -> None:
        if not re.fullmatch(r'"[\w.-]+"', line.name.text, re.ASCII):
            message = "a board's name is made of letters, digits, `_`, `-` and `.`"
            self._bad(line.name.span, message, "copy it from the board's page")
        if exact := [gpu for gpu in _GPUS if gpu.lower() == line.gpu.text.lower()]:
            is_one_of(line.gpu, exact, "how the server spells this GPU", self._report)
        if self._op.name == "custom_kernel":
            self._bad(line.span, "a submission needs the name `custom_kernel`", "rename the op")
        keys = [key for x in line.body if isinstance(x, syntax.Mapping) for key in x.keys]
        for word in (line.name, line.gpu, *keys):
            if FORBIDDEN.search(word.text):
                message = "the server refuses a file that holds this text"
                self._bad(word.span, message, "this board cannot take a generated submission")

    def _paths(self, mapping: syntax.Mapping) -> Iterator[tuple[Path, syntax.Expr]]:
        path: Path = ()
        for key in mapping.keys:
            if key.text.startswith('"'):
                path += (key.text[1:-1],)
            elif key.text.isdigit() and int(key.text) <= _LAST_POSITION:
                path += (int(key.text),)
            else:
                message = f"a position is an integer up to {_LAST_POSITION}"
                return self._bad(key.span, message, "write one such as 0, or a string")
        for n, node in enumerate(mapping.values):
            yield (*path, n) if len(mapping.values) > 1 else path, node

    def _add(self, root: str, path: Path, node: syntax.Expr) -> None:
        item, items = self._item(root, path, node), self._items[root]
        if item is None:
            return
        self._report.spend(len(items) // 10, node.span)
        listed = isinstance(item.value, Tensor) and item.value.listed and not item.batched
        places = [n for n, key in enumerate(path) if isinstance(key, str) and "{}" in key]
        if any(_clash(path, other.path) for other in items):
            message = f"this place in `{root}` clashes with an earlier one"
            self._bad(node.span, message, "give each one value, and keys of one kind")
        elif places and not (listed and places == [len(path) - 1]):
            message = "`{}` stands only in the last key of an input that may be a list"
            self._bad(node.span, message, "declare it like `w: f16[E][M, N]`, or remove the `{}`")
        elif (
            root == "result"
            and len(path) > 1
            or root == "result"
            and path
            and path[0] != len(items)
        ):
            self._bad(node.span, "a result is one output, or a tuple", "write `result = a, b`")
        elif isinstance(item.value, Tensor | Scalar) and any(x.value == item.value for x in items):
            self._bad(node.span, f"`{item.value.name}` has two places", "remove one of them")
        else:
            items.append(item)

    def _item(self, root: str, path: Path, node: syntax.Expr) -> Item | None:
        wrapper = ""
        if isinstance(node, syntax.Call) and len(node.args) == 1 and not node.axes:
            name = node.name.text
            if name in ("batched", "arange") and not self._context.scope.get(name):
                wrapper, node = name, node.args[0]
        choices = self._op.params if root == "data" else self._op.outputs
        named = [x for x in choices if isinstance(node, syntax.Name) and x.name == node.text]
        plain_tensor = named and isinstance(named[0], Tensor) and not named[0].listed
        plain_tensor = plain_tensor and not _varies(named[0])
        if named and (not wrapper or wrapper == "batched" and plain_tensor):
            return Item(path, named[0], batched=bool(wrapper))
        if root == "result" or wrapper == "batched":
            what = "an `out` of the op" if root == "result" else "a tensor argument, and not a list"
            what = (
                "a tensor whose shape is always as declared"
                if named and _varies(named[0])
                else what
            )
            self._bad(node.span, f"this must be {what}", "see the declarations")
            return None
        value = expressions.value(node, self._context.at(LEADERBOARD))
        if value and wrapper and value.dtype not in ("i32", "i64"):
            self._bad(node.span, "`arange` takes an integer", "give it a length, such as `B + 1`")
        return Item(path, value, counted=bool(wrapper)) if value else None

    def _check_results(
        self, line: syntax.Leaderboard, data: list[Item], results: list[Item]
    ) -> None:
        leading = {x.value.shape[0] for x in data if x.batched and isinstance(x.value, Tensor)}
        for item in results:
            if (
                item.batched
                and isinstance(item.value, Tensor)
                and item.value.shape[0] not in leading
            ):
                message = f"no `batched` input has the first dimension of `{item.value.name}`"
                self._bad(line.span, message, "mark that input as `batched` too")
        if missing := [t.name for t in self._op.outputs if all(x.value != t for x in results)]:
            message = f"`result` has no place for {listing(missing, 'and')}"
            self._report.add(Code.MISSING_SETTING, line.span, message, "list every `out`")

    def _check_complete(self, line: syntax.Leaderboard, data: list[Item]) -> None:
        needed = [
            x for x in self._op.params if not (x.when if isinstance(x, Tensor) else x.default)
        ]
        if missing := [x.name for x in needed if all(item.value != x for item in data)]:
            message = f"`data` has no place for {listing(missing, 'and')}"
            remedy = f"add a line such as `data[{len(data)}] = {missing[0]}`"
            self._report.add(Code.MISSING_SETTING, line.span, message, remedy)


def _varies(tensor: Tensor | Scalar) -> bool:
    """Whether a tensor may lack the one first dimension that `batched` stands for."""
    return isinstance(tensor, Tensor) and bool(tensor.when or tensor.leading or not tensor.shape)


def _clash(a: Path, b: Path) -> bool:
    """Whether one place holds the other, or they take one thing for a tuple and for a dict."""
    differing = ((x, y) for x, y in zip(a, b, strict=False) if x != y)
    first = next(differing, None)
    return first is None or type(first[0]) is not type(first[1])
