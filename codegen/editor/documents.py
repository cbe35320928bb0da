"""Between the protocol's URIs and positions, and our paths and spans."""

from pathlib import Path
from urllib.parse import quote

from lsprotocol import types as lsp
from pygls.uris import to_fs_path
from pygls.workspace import Workspace

from codegen.diagnostics import Span
from codegen.editor.project import Project
from codegen.editor.source import Point, end, start
from codegen.frontend.uses import beside


def path_of(uri: str) -> Path:
    """A buffer without a file is taken to lie in the current folder."""
    path = Path(uri.startswith("file:") and to_fs_path(uri) or quote(uri, safe=""))
    return beside(path, path.name)


class Documents:
    """The workspace as it is at one request."""

    def __init__(self, workspace: Workspace) -> None:
        self.open = {path_of(x.uri): x for x in workspace.text_documents.values()}
        roots = [x.uri for x in workspace.folders.values()] or [workspace.root_uri]
        texts = {path: document.source for path, document in self.open.items()}
        self.project = Project(texts, [path_of(root) for root in roots if root])
        self._units = workspace.position_codec.client_num_units

    def uri(self, path: Path) -> str:
        return self.open[path].uri if path in self.open else path.as_uri()

    def point(self, path: Path, position: lsp.Position) -> Point:
        lines = self.project.source(path).lines
        number = min(position.line + 1, len(lines))
        left, column = position.character - self._mark(path, number), 1
        for character in lines[number - 1]:
            if (left := left - self._units(character)) < 0:
                break
            column += 1
        return number, column

    def range(self, path: Path, span: Span) -> lsp.Range:
        return lsp.Range(self._position(path, start(span)), self._position(path, end(span)))

    def location(self, path: Path, span: Span) -> lsp.Location:
        return lsp.Location(self.uri(path), self.range(path, span))

    def _position(self, path: Path, point: Point) -> lsp.Position:
        number, column = point
        before = "".join(self.project.source(path).lines[number - 1 : number])[: column - 1]
        return lsp.Position(number - 1, self._mark(path, number) + self._units(before))

    def _mark(self, path: Path, line: int) -> int:
        """A byte order mark is no column of ours, but an editor that sends it counts it."""
        marked = line == 1 and self.project.texts.get(path, "").startswith("\ufeff")
        return self._units("\ufeff") if marked else 0
