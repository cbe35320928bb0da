"""Completes a rendered file with the run-time code that it uses and does not define.

A template's own definition wins, unless it is one that a release shipped, unedited.
"""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace

from codegen.emit import released
from codegen.emit.parts import Part, live, split
from codegen.emit.runtime import CONTROLS, Runtime

MARK = "# " + " Run-time code. The op's own kernels and launches are above. ".center(98, "=")


def link(source: str, runtime: Runtime) -> str:
    """The code goes under the line MARK, by default at the end. Raises SyntaxError."""
    known = set(runtime.names)
    parts = [
        part
        for part in split(source)
        if not (part.optional in known and released.is_definition(part.text))
    ]
    used = {name for part in live(parts) for name in part.needs}
    runtime.facts["_USED"] = tuple(sorted(used & known))
    if used.intersection(runtime.kind.controlled) and not runtime.facts["_IS_SUBMISSION"]:
        used.add(CONTROLS)
    linked = _reached(used, parts, runtime)
    if not linked:
        return "".join(part.text for part in parts)
    imports = {
        line
        for name, part in linked.items()
        for need in part.needs
        for line in runtime.imports(name).get(need, ())
    }
    return _placed(_importing(parts, imports), linked)


def _reached(used: set[str], parts: list[Part], runtime: Runtime) -> dict[str, Part]:
    """The definitions to add. They may lead back to the file's own, and those to more."""
    own: dict[str, set[str]] = {}
    for part in parts:
        for name in part.defines:
            own.setdefault(name, set()).update(part.needs)
    order, found = runtime.names, dict[str, Part]()
    waiting, seen, known = list(used), set(used), set(order)
    for name in waiting:
        if name not in own and name in known:
            text = runtime.text(name)
            (statement,) = (part for part in split(text.rstrip()) if part.defines)
            found[name] = replace(statement, text=f"{text}\n\n")
        needs = found[name].needs if name in found else own.get(name, set())
        waiting += needs - seen
        seen |= needs
    return {name: found[name] for name in order if name in found}


def _placed(parts: list[Part], linked: Mapping[str, Part]) -> str:
    """What a statement above the line needs as the file is imported goes just before it."""
    if not any(MARK in part.text for part in parts if not part.names):
        last = max(n for n, part in enumerate(parts) if part.names) + 1
        parts = [*parts[:last], Part(f"\n\n{MARK}\n"), *parts[last:]]
    needs = {name: part.needs for part in [*parts, *linked.values()] for name in part.defines}
    left, texts = dict(linked), list[str]()

    def take(names: Iterable[str]) -> str:
        return "".join(left.pop(name).text for name in list(left) if name in names)

    for part in parts:
        if MARK in part.text and not part.names:
            before, _, after = part.text.partition(MARK)
            texts += before, MARK, "\n\n\n", take(linked), after
            continue
        if left and (early := take(_closure(part.early, needs))):
            texts += "\n\n", early
        texts.append(part.text)
    return "".join(texts)


def _closure(names: Iterable[str], needs: Mapping[str, Iterable[str]]) -> set[str]:
    found = list(names)
    for name in found:
        found += [need for need in needs.get(name, ()) if need not in found]
    return set(found)


def _importing(parts: list[Part], wanted: set[str]) -> list[Part]:
    """Adds imports to those that open the file, in the usual order."""
    first = next((n for n, p in enumerate(parts) if p.is_import or p.names), len(parts))
    stop = next(
        (n for n, p in enumerate(parts) if n >= first and p.text.strip() and not p.is_import),
        len(parts),
    )
    lines = {part.text for part in parts[first:stop] if part.is_import}
    if wanted <= lines:
        return parts
    ordered = sorted(lines | wanted, key=_place)
    groups = ("".join(x for x in ordered if _place(x)[0] == group) for group in range(3))
    return [*parts[:first], *split("\n".join(filter(None, groups))), *parts[stop:]]


def _place(line: str) -> tuple[int, bool, str]:
    keyword, module = line.split()[:2]
    standard = module.partition(".")[0] in sys.stdlib_module_names
    return 0 if module == "__future__" else 1 if standard else 2, keyword == "from", line
