"""PTX as NVIDIA's manual defines it: the instructions that kernels spell by hand, and races."""

import re

import torch

_WORD = 2**32 - 1
_HALVES = {"bf16x2": torch.bfloat16, "f16x2": torch.float16}


def _permute(a, b, selectors):
    source = (b << 32 | a).to_bytes(8, "little")
    nibbles = (selectors >> at & 15 for at in (0, 4, 8, 12))
    picked = (255 * (source[n & 7] >> 7) if n & 8 else source[n] for n in nibbles)
    return int.from_bytes(bytes(picked), "little")


def _look_up(a, b, c, table):
    rows = ((a >> n & 1) << 2 | (b >> n & 1) << 1 | c >> n & 1 for n in range(32))
    return sum((table >> row & 1) << n for n, row in enumerate(rows))


def _fma(type, *words):
    a, b, c = torch.tensor(words).int()[:, None].view(_HALVES[type]).double()
    return (a * b + c).to(_HALVES[type]).view(torch.int32).item()


def _larger(*words):
    a, b = torch.tensor(words).int()[:, None].view(torch.bfloat16)
    return torch.maximum(a, b).view(torch.int32).item()


_INSTRUCTIONS = {
    "max.bf16x2": _larger,
    "mov.b32": lambda a: a,
    "and.b32": lambda a, b: a & b,
    "shl.b32": lambda a, n: a << n,
    "shr.u32": lambda a, n: a >> n,
    "mul.lo.u32": lambda a, b: a * b,
    "prmt.b32": _permute,
    "lop3.b32": _look_up,
    **{f"fma.rn.{type}": lambda *words, type=type: _fma(type, *words) for type in _HALVES},
}


def assemble(text, constraints, args, type, pure, pack):
    """Stands in for `tl.inline_asm_elementwise`, where each operand fills one register."""
    args, outputs = torch.broadcast_tensors(*args), constraints.count("=")
    words = (x.contiguous().flatten().view(torch.int32).tolist() for x in args)
    lines = [re.findall(r"[\w.$]+", line) for line in text.split(";") if ".reg" not in line]
    results = []
    for given in zip(*words, strict=True):
        registers = {f"${n}": word & _WORD for n, word in enumerate(given, outputs)}
        for name, target, *sources in filter(None, lines):
            operands = (int(x, 0) if x[0].isdigit() else registers[x] for x in sources)
            registers[target] = _INSTRUCTIONS[name](*operands) & _WORD
        results += [registers[f"${n}"] for n in range(outputs)]
    return torch.tensor(results).int().view(type).reshape(args[0].shape)


def overwritten_operands(ptx):
    """The instructions of loops that write a register which a `wgmma` may still be reading."""
    lines = [line.strip() for line in ptx.splitlines()]
    labels = {line.split(":")[0]: at for at, line in enumerate(lines) if line.startswith("$L__BB")}
    found = []
    for end, line in enumerate(lines):
        jump = re.search(r"bra\S*\s+(\$L__BB\w+)", line)
        pending, group = [], set()
        for step in lines[labels[jump[1]] : end] * 2 if jump else ():
            operands = re.findall(r"\{[^{}]*\}|[%\[][^,;]*", re.sub(r"^@\S+", "", step))
            registers = [set(re.findall(r"%r\w+", x)) for x in operands]
            if "wgmma.mma_async" in step:
                group |= registers[1] if operands[1].startswith("{") else set()
            elif "wgmma.commit_group" in step:
                pending, group = [*pending, group], set()
            elif wait := re.search(r"wgmma.wait_group\S*\s+(\d+)", step):
                pending = pending[max(len(pending) - int(wait[1]), 0) :]
            elif registers and not step.startswith("//") and registers[0] & set().union(*pending):
                found.append(step)
    return found
