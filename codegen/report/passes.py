"""The IR after each stage of the compiler, for `gencode explain --ir`."""

from codegen.ir.op import Op
from codegen.planner import make_plan
from codegen.report import maths, tile


def stages(op: Op) -> dict[str, list[str]]:
    """The lines of the Math IR after the checker and each pass, then those of the Tile IR."""
    found: dict[str, list[str]] = {}

    def trace(name: str, rewritten: Op) -> None:
        while name in found:
            name += " again"
        found[name] = maths.op_lines(rewritten)

    plan = make_plan(op, trace)
    found["lower"] = []
    for kernel in plan.kernels:
        body = tile.lines(kernel.printed)
        found["lower"] += [f"kernel {kernel.kernel.name}:", *(f"  {line}" for line in body)]
    return found


def as_text(found: dict[str, list[str]]) -> str:
    parts, previous = [], None
    for name, lines in found.items():
        same = lines == previous
        parts.append(f"== {name}: no change" if same else "\n".join([f"== {name}", *lines]))
        previous = lines
    return "\n\n".join(parts)
