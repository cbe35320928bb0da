"""Makes a drawn spec the callee of an op that does nothing else."""

import re
import tempfile
from pathlib import Path

from tests.support import build

_INTERFACE = re.compile(r"^  (?:const|type|dynamic|in|inout|out|bench) .*", re.M)


def build_caller(case, op):
    """It has its own names for sizes and types, and gives some scalars as literals."""
    lines = "\n".join(_INTERFACE.findall(case.text)).replace("] = 0", "]")
    for name in (x.name for x in (*op.sizes, *op.types)):
        lines = re.sub(rf"\b{name}\b", f"{name}_here", lines)
    literals = case.scalars | {"option": "option"} if case.data % 2 else {}
    args = ", ".join(f"{x.name} = {literals.get(x.name, x.name)}" for x in op.params)
    results = ", ".join(x.name for x in op.outputs)
    call = f"{results}{' = ' * bool(results)}{op.name}({args})"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "drawn.kdsl").write_text(case.text)
        text = f'op caller {{\n  use "drawn.kdsl"\n{lines}\n  {call}\n}}\n'
        return build(text, path=Path(folder, "caller.kdsl"))
