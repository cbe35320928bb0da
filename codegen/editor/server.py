"""The language server: one handler for each request of the protocol."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from codegen.diagnostics import Diagnostic, Span, SpecError
from codegen.editor import rename as renaming
from codegen.editor.building import built
from codegen.editor.completion import completions
from codegen.editor.documents import Documents, path_of
from codegen.editor.hover import hover
from codegen.editor.names import Mention
from codegen.editor.source import holds
from codegen.frontend.formatting import formatted
from codegen.frontend.uses import beside

_BEFORE_CHECK, _BEFORE_BUILD = 0.15, 1.0  # seconds without a keystroke
_KINDS = {
    "keyword": lsp.CompletionItemKind.Keyword,
    "const": lsp.CompletionItemKind.Constant,
    "size": lsp.CompletionItemKind.Constant,
    "type": lsp.CompletionItemKind.TypeParameter,
    "def": lsp.CompletionItemKind.Function,
    "op": lsp.CompletionItemKind.Module,
    "tensor": lsp.CompletionItemKind.Field,
}

_Placed = lsp.HoverParams | lsp.DefinitionParams | lsp.ReferenceParams | lsp.RenameParams

# Whole texts, since pygls would apply a partial change by other line ends than the protocol's.
server = LanguageServer("gencode", "", text_document_sync_kind=lsp.TextDocumentSyncKind.Full)
_checking: dict[Path, asyncio.Task[None]] = {}


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
def _changed(params: lsp.DidOpenTextDocumentParams | lsp.DidChangeTextDocumentParams) -> None:
    _check_again(path_of(params.text_document.uri))


@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: lsp.DidCloseTextDocumentParams) -> None:
    _check_again(path_of(uri := params.text_document.uri))
    server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))


@server.feature(lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _changed_on_disk(params: lsp.DidChangeWatchedFilesParams) -> None:
    for path in {path_of(x.uri) for x in params.changes} - Documents(server.workspace).open.keys():
        _check_again(path)


def _check_again(changed: Path) -> None:
    """That file if it is open, and the open ones that use it."""
    documents = Documents(server.workspace)
    for path in changed, *(x for x in documents.open if changed in documents.project.used(x)):
        if earlier := _checking.pop(path, None):
            earlier.cancel()
        if path in documents.open:
            _checking[path] = asyncio.create_task(_check(documents, path))


async def _check(documents: Documents, path: Path) -> None:
    await asyncio.sleep(_BEFORE_CHECK)
    checked = documents.project.checked(path)
    _publish(documents, path, checked.diagnostics)
    if checked.op:
        await asyncio.sleep(_BEFORE_BUILD)
        if list(found := await built(documents.project, path)) != checked.diagnostics:
            _publish(documents, path, found)


def _publish(documents: Documents, path: Path, found: Iterable[Diagnostic]) -> None:
    document, shown = documents.open[path], [_diagnostic(documents, path, x) for x in found]
    params = lsp.PublishDiagnosticsParams(document.uri, shown, document.version)
    server.text_document_publish_diagnostics(params)


def _diagnostic(documents: Documents, path: Path, found: Diagnostic) -> lsp.Diagnostic:
    """A problem in a used file is shown on the line that leads to it."""
    project, span, related = documents.project, found.span, None
    message = "\n".join(filter(None, [found.message, found.remedy]))
    if span.file:
        file, message = beside(path, span.file), f"{span.file}:{span.line}: {message}"
        related = [lsp.DiagnosticRelatedInformation(documents.location(file, span), found.message)]
        leading = (x.span for x, to in project.links(path) if file in (to, *project.used(to)))
        span = next(leading, Span())
    return lsp.Diagnostic(
        documents.range(path, span),
        message,
        lsp.DiagnosticSeverity.Error if found.is_error else lsp.DiagnosticSeverity.Warning,
        code=found.code or None,
        source="gencode",
        related_information=related,
    )


def _at(params: _Placed | lsp.PrepareRenameParams) -> tuple[Documents, Path, Mention | None]:
    documents, path = Documents(server.workspace), path_of(params.text_document.uri)
    return documents, path, documents.project.names(path).at(documents.point(path, params.position))


@server.feature(lsp.TEXT_DOCUMENT_HOVER)
def _hover(params: lsp.HoverParams) -> lsp.Hover | None:
    documents, path, mention = _at(params)
    if not (mention and (text := hover(documents.project, path, mention))):
        return None
    content = lsp.MarkupContent(lsp.MarkupKind.Markdown, text)
    return lsp.Hover(content, documents.range(path, mention.span))


@server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
def _definition(params: lsp.DefinitionParams) -> list[lsp.Location]:
    documents, path, mention = _at(params)
    if mention:
        return [documents.location(x.path, x.span) for x in mention.targets]
    point = documents.point(path, params.position)
    files = [file for line, file in documents.project.links(path) if holds(line.span, point)]
    return [documents.location(x, Span()) for x in files if x in documents.open or x.is_file()]


@server.feature(lsp.TEXT_DOCUMENT_REFERENCES)
def _references(params: lsp.ReferenceParams) -> list[lsp.Location]:
    documents, _, mention = _at(params)
    if not (mention and mention.targets):
        return []
    found = renaming.mentions_of(documents.project, mention)
    left_out = [(x.path, x.span) for x in mention.targets if not params.context.include_declaration]
    places = [(file, span) for file, spans in found.items() for span in spans]
    return [documents.location(*place) for place in places if place not in left_out]


@server.feature(lsp.TEXT_DOCUMENT_COMPLETION)
def _completion(params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
    documents, path = Documents(server.workspace), path_of(params.text_document.uri)
    words = completions(documents.project.names(path), documents.point(path, params.position))
    usual = lsp.CompletionItemKind.Variable
    return [
        lsp.CompletionItem(x.text, kind=_KINDS.get(x.kind, usual), detail=x.detail or x.kind)
        for x in words
    ]


@server.feature(lsp.TEXT_DOCUMENT_PREPARE_RENAME)
def _prepare_rename(params: lsp.PrepareRenameParams) -> lsp.Range | None:
    documents, path, mention = _at(params)
    return documents.range(path, mention.span) if mention and mention.targets else None


@server.feature(lsp.TEXT_DOCUMENT_RENAME)
def _rename(params: lsp.RenameParams) -> lsp.WorkspaceEdit | None:
    documents, _, mention = _at(params)
    if not (mention and mention.targets):
        return None
    try:
        places = renaming.rename(documents.project, mention, params.new_name)
    except renaming.Refused as error:
        raise JsonRpcException(str(error), lsp.LSPErrorCodes.RequestFailed.value) from None
    return lsp.WorkspaceEdit(
        {
            documents.uri(file): [
                lsp.TextEdit(documents.range(file, x), params.new_name) for x in spans
            ]
            for file, spans in places.items()
        }
    )


@server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
def _formatting(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit]:
    documents, path = Documents(server.workspace), path_of(params.text_document.uri)
    old, lines = documents.project.read(path), documents.project.source(path).lines
    try:
        new = formatted(old)
    except SpecError:  # the diagnostics say why
        return []
    whole = documents.range(path, Span(1, 1, len(lines), len(lines[-1]) + 1))
    return [] if new == old else [lsp.TextEdit(whole, new.removeprefix("\ufeff"))]
