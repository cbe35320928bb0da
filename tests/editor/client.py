"""An editor: pygls's client, which talks to a `gencode lsp` process over its pipes."""

import asyncio
import os
import re
import sys
from collections import defaultdict
from contextlib import contextmanager

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

from tests.support import ROOT

_WAIT = 120  # seconds, on a busy machine


def units(text, encoding="utf-16"):
    return len(text.encode("utf-16-le")) // 2 if encoding == "utf-16" else len(text.encode())


class Editor:
    """A place is given as a piece of the text, with `^` at the cursor."""

    def __init__(self, loop, encoding):
        self.texts, self.encoding, self._loop, self._versions = {}, encoding, loop, {}
        self.client, self._published = LanguageClient("test", "1"), defaultdict(asyncio.Queue)

        @self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self._published[params.uri].put_nowait(params)

    def wait(self, work):
        return self._loop.run_until_complete(asyncio.wait_for(work, _WAIT))

    def type(self, path, text):
        """Opens a buffer or replaces its text. Nothing is saved."""
        uri, version = _uri(path), self._versions.get(path, 0) + 1
        if path in self.texts:
            document = lsp.VersionedTextDocumentIdentifier(version, uri)
            change = lsp.TextDocumentContentChangeWholeDocument(text)
            params = lsp.DidChangeTextDocumentParams(document, [change])
            self.client.text_document_did_change(params)
        else:
            item = lsp.TextDocumentItem(uri, "kdsl", version, text)
            self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        self.texts[path], self._versions[path] = text, version

    def close(self, path):
        del self.texts[path], self._versions[path]
        self.client.text_document_did_close(lsp.DidCloseTextDocumentParams(_document(path)))

    def diagnostics(self, path):
        """The next that the server sends for the buffer as it is now."""
        while True:
            found = self.wait(self._published[_uri(path)].get())
            if found.version == self._versions.get(path):
                return found.diagnostics

    def hover(self, path, place):
        params = lsp.HoverParams(_document(path), self._position(path, place))
        found = self.wait(self.client.text_document_hover_async(params))
        return found and found.contents.value

    def definition(self, path, place):
        params = lsp.DefinitionParams(_document(path), self._position(path, place))
        return list(self.wait(self.client.text_document_definition_async(params)))

    def references(self, path, place):
        context, position = lsp.ReferenceContext(False), self._position(path, place)
        params = lsp.ReferenceParams(context, _document(path), position)
        return list(self.wait(self.client.text_document_references_async(params)))

    def completions(self, path, place):
        params = lsp.CompletionParams(_document(path), self._position(path, place))
        return {x.label for x in self.wait(self.client.text_document_completion_async(params))}

    def renamed(self, path, place, new):
        """The text of each file that the rename would change."""
        params = lsp.RenameParams(_document(path), self._position(path, place), new)
        changes = self.wait(self.client.text_document_rename_async(params)).changes
        files = {_uri(x): x for x in (*path.parent.parent.rglob("*.kdsl"), *self.texts)}
        return {files[uri]: self._applied(files[uri], edits) for uri, edits in changes.items()}

    def formatted(self, path):
        params = lsp.DocumentFormattingParams(_document(path), lsp.FormattingOptions(8, False))
        return self._applied(path, self.wait(self.client.text_document_formatting_async(params)))

    def covered(self, path, span):
        text = self._text(path)
        return text[self._offset(text, span.start) : self._offset(text, span.end)]

    def _text(self, path):
        return self.texts[path] if path in self.texts else path.read_bytes().decode("utf-8-sig")

    def _applied(self, path, edits):
        text = self._text(path)
        for edit in sorted(edits, key=lambda x: x.range.start, reverse=True):
            lo, hi = (self._offset(text, x) for x in (edit.range.start, edit.range.end))
            text = text[:lo] + edit.new_text + text[hi:]
        return text

    def _position(self, path, place):
        text = self.texts[path]
        before = text[: text.index(place.replace("^", "")) + place.index("^")]
        *above, line = re.split("\r\n|\r|\n", before)
        return lsp.Position(len(above), units(line, self.encoding))

    def _offset(self, text, position):
        at = [0, *(x.end() for x in re.finditer("\r\n|\r|\n", text))][position.line]
        ends = range(at, len(text) + 1)
        return next(x for x in ends if units(text[at:x], self.encoding) == position.character)


def _uri(path):
    return path if isinstance(path, str) else path.as_uri()


def _document(path):
    return lsp.TextDocumentIdentifier(_uri(path))


@contextmanager
def started(folder, encoding="utf-16"):
    """At the end the server must stop when it is told to, and have logged no fault of its own."""
    with asyncio.Runner() as runner:
        editor = Editor(runner.get_loop(), encoding)
        client, env = editor.client, {**os.environ, "PYTHONPATH": str(ROOT)}
        editor.wait(client.start_io(sys.executable, "-m", "codegen", "lsp", cwd=folder, env=env))
        general = lsp.GeneralClientCapabilities(position_encodings=[encoding])
        folders = [lsp.WorkspaceFolder(folder.as_uri(), "specs")]
        capabilities = lsp.ClientCapabilities(general=general)
        params = lsp.InitializeParams(capabilities, workspace_folders=folders)
        assert (
            editor.wait(client.initialize_async(params)).capabilities.position_encoding == encoding
        )
        client.initialized(lsp.InitializedParams())
        try:
            yield editor
        finally:
            editor.wait(client.shutdown_async(None))
            client.exit(None)
            log = editor.wait(client._server.stderr.read()).decode()
            code = editor.wait(client._server.wait())
            editor.wait(client.stop())
        assert code == 0 and not re.search(r"(?m)^[\w.]*Error\b", log), log
