"""Lays out the facts of `gencode explain` for a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from codegen.report.facts import Facts

_LONGEST_VALUE = 70


def table(rows: Sequence[Sequence[str]], indent: int = 2) -> list[str]:
    """A row's last cell may be of any length."""
    columns = range(max(map(len, rows), default=0))
    widths = [max((len(row[n]) for row in rows if n < len(row) - 1), default=0) for n in columns]
    return [(" " * indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def assignments(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def plan(facts: Facts) -> str:
    targets = [
        [f"{target}:", f"{choice['backend']} ({choice['reason']})"]
        for target, choice in facts["targets"].items()
    ]
    sections = [[f"op {facts['op']}", *table(targets)]]
    sections += (list(_kernel(kernel)) for kernel in facts["kernels"])
    sections.append(_costs(facts["costs"]))
    sections.append([f"note: {note}" for note in facts["notes"]])
    return "\n\n".join("\n".join(section) for section in sections if section)


def _kernel(kernel: Facts) -> Iterator[str]:
    yield f"kernel {kernel['name']}"
    rows = [
        [x["index"], _cut(" .. ".join(x["range"]), 40), x["kind"], x["tile"], x["reason"]]
        for x in kernel["loops"]
    ]
    yield from table([["index", "range", "loop", "tile", "reason"], *rows])
    for product in kernel["products"]:
        left, right = map(_cut, product["operands"])
        yield f"  product over {product['axis']}: {left}  times  {right}"
        yield f"    precision: {precision(product['modes'])}"
    yield "  guards kept:" + (
        "" if kernel["guards"] else " none, but for the padding of last tiles"
    )
    for guard in kernel["guards"]:
        yield f"    {_cut(guard['access'])} if {' and '.join(map(_cut, guard['conditions']))}"
    for name in kernel["copies"]:
        unless = ", unless one tile covers the update" * (name in kernel["spared"])
        yield f"  {name} is copied first{unless}, since a store would overtake a read of it"
    if wide := kernel["wide"]:
        shared, kernels = (", ".join(wide[key]) for key in ("axes", "kernels"))
        if wide["only_balances"]:
            yield f"  unless it was tuned with equal parts, it balances {shared}: {kernels}"
        else:
            yield f"  with too few programs to fill the GPU, it shares out {shared}: {kernels}"
    if kernel["products"]:
        yield f"  in Gluon: {_pipeline(kernel['pipeline'])}"
    if kernel["schedule"]:
        yield f"  `schedule {kernel['schedule']}` can pin: {', '.join(kernel['choices'])}"
    for pin in kernel["pins"]:
        scope = (f" on {pin['arch']}" if pin["arch"] else "") + (
            f" when {pin['when']}" if pin["when"] else ""
        )
        yield f"  pinned{scope}: {assignments(pin['config'])}"


def precision(modes: list[Facts]) -> str:
    """What a product is multiplied in, for each choice of types."""
    return "; ".join(map(_mode, modes))


def _pipeline(form: Facts) -> str:
    if form["unfit"]:
        return f"it keeps its Triton form, since {form['unfit']}"
    loaded = ", ".join(dict.fromkeys([*form["held"], *form["looped"]]))
    beside = ", and run arithmetic beside products" * form["overlapped"]
    shared = "the columns of their total" if form["by_columns"] else form["rows"]
    return f"a loader copies {loaded}; two consumers share {shared}{beside}"


def _mode(mode: Facts) -> str:
    first, *others = mode["multiplied_as"]
    tuned = f" (or {', '.join(others)} if tuned)" if others else ""
    return f"{first}{tuned}" + (f" when {assignments(mode['types'])}" if mode["types"] else "")


def _cut(text: str, longest: int = _LONGEST_VALUE) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def _costs(costs: list[Facts]) -> list[str]:
    if not costs:
        return ["flops and bytes: the spec has no `bench` line to give sizes"]
    rows = [
        [
            str(n),
            *(_scaled(cost["flops"], "FLOP") for cost in (x, x["generated"])),
            *(_scaled(cost["bytes"], "B") for cost in (x, x["generated"])),
            f"{arch}'s" if (arch := x["generated"]["arch"]) else "largest tiles",
            assignments(x["case"]),
        ]
        for n, x in enumerate(costs, 1)
    ]
    heading = ["bench", "flops", "generated", "bytes", "generated", "config", "sizes"]
    return ["least work, and that of the generated code", *table([heading, *rows])]


def _scaled(count: int, unit: str) -> str:
    power = min((len(str(count)) - 1) // 3, 5)
    return f"{count / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}"


def resources(facts: Facts) -> str:
    if facts["skipped"]:
        return f"shared memory, registers and spills are left out: {facts['skipped']}"
    rows = [["gpu", "back end", "kernel", "shared memory", "registers", "spills", "config"]]
    for gpu in facts["gpus"]:
        start = [gpu["arch"], gpu["backend"]]
        if gpu["problem"]:
            rows.append([*start, f"cannot run: {gpu['problem'].splitlines()[0]}"])
        for x in gpu["kernels"]:
            shared = f"{x['shared'] / 1024:.4g} of {gpu['shared_limit'] // 1024} KiB"
            spills = f"{x['spills']} {gpu['spill_unit']}" if x["spills"] else "0"
            rows.append(
                [*start, x["name"], shared, str(x["registers"]), spills, assignments(x["config"])]
            )
    return "\n".join([f"resources at {assignments(facts['case'])}", *table(rows)])
