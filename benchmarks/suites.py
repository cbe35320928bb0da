"""What is measured: for each spec, its shapes, and a column for each implementation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend

from benchmarks import peers, quantised, recurrent, training
from benchmarks.results import BACKENDS, TRAINED, spec_path
from benchmarks.shapes import SHAPES, Shape
from codegen import driver
from codegen.frontend.cases import with_implied
from codegen.harness.built import Built
from codegen.harness.inputs import Inputs
from codegen.ir.op import Case


@dataclass(frozen=True)
class Options:
    entries: Path | None = None
    skip: tuple[str, ...] = ()
    dry_run: bool = False
    seconds: float = math.inf


@dataclass(frozen=True)
class Ours:
    """A generated file."""

    name: str
    text: str
    listed: bool = False


@dataclass(frozen=True)
class Peer:
    """Without `graph`, it waits for the host. `checked` peers get an error figure."""

    name: str
    prepare: Callable[[Inputs], peers.Call]
    graph: bool = True
    checked: bool = True


Column = Ours | Peer

_PEERS = {
    "deltanet_o": [Peer("FLA", peers.fla_output)],
    "deltanet_h": [Peer("FLA", peers.fla_states)],
    "mla_decode": [Peer("FlashInfer", peers.flashinfer_mla)],
    "attention": [
        Peer("flash", peers.flash),
        Peer("cuDNN", partial(peers.sdpa, SDPBackend.CUDNN_ATTENTION)),
    ],
    # Unchecked: they do not show their routing, and one near tie changes a whole token.
    "moe": [
        Peer("grouped_mm", peers.moe_grouped, checked=False),
        Peer("fp16 layer", peers.moe_layer, graph=False, checked=False),
    ],
    "matmul": [Peer("cuBLAS", peers.cublas)],
    "attention_widths": [
        Peer("flash", peers.flash),
        Peer("cuDNN", partial(peers.sdpa, SDPBackend.CUDNN_ATTENTION)),
    ],
    **{
        function.__name__: [Peer("torch.compile", partial(peers.compiled, function))]
        for function in (peers.rmsnorm, peers.row_softmax, peers.column_sum)
    },
    # Unchecked: its dropout draws another mask.
    "residual_norm": [Peer("torch.compile", peers.compiled_residual_norm, checked=False)],
    "capped_window": [Peer("FlexAttention", peers.flex_capped_window)],
    "block_gemm": [Peer("scaled_mm", peers.scaled_mm)],
    "varlen": [Peer("flash", peers.flash_packed)],
    "varlen_window": [Peer("flash", peers.flash_packed)],
    # Unchecked: it keeps its state to itself.
    "adamw": [Peer("fused AdamW", peers.fused_adamw, checked=False)],
    "gdn_decode": [Peer("FLA recurrent", peers.fla_step, checked=False)],
    "mla_ragged": [Peer("FlashInfer", peers.flashinfer_mla)],
    # Unchecked: its random numbers are its own.
    "sample_token": [Peer("sort", peers.sorted_sampling, checked=False)],
    "mla_heads": [Peer("FlashInfer", peers.flashinfer_mla)],
    "w4a16": [Peer("cuBLAS", quantised.dense_int4), Peer("int4pack_mm", quantised.int4pack)],
    "mxfp4": [Peer("cuBLAS", quantised.dense_mxfp4)],
    "mla_decode_mxfp4": [Peer("FlashInfer", quantised.flashinfer_mla)],
    "gated_delta_rule": [Peer("FLA", recurrent.fla_gated_delta_rule)],
    "gated_delta_long": [Peer("FLA", recurrent.fla_gated_delta_rule)],
    "mamba2": [Peer("FLA", recurrent.fla_mamba2)],
    "gla": [Peer("FLA, few configs", recurrent.fla_gla)],
    "kda": [Peer("FLA, few configs", recurrent.fla_kda)],
}


def _trained(name: str, prepare: training.Prepare, inputs: str, graph: bool = True) -> Peer:
    return Peer(name, partial(training.both_passes, prepare, inputs.split()), graph)


def _fla(name: str, prepare: training.Prepare, inputs: str) -> Peer:
    """Unchecked: its makers doubt its backward pass on this Triton."""
    return replace(_trained(name, partial(training.with_fla, prepare), inputs), checked=False)


# Our gradients are compared with those of the first peer, if that is `checked`.
_PEERS |= {
    "attention_training": [_trained(x.name, x.prepare, "q k v") for x in _PEERS["attention"]],
    "rmsnorm_training": [
        _trained("torch.compile", partial(peers.compiled, peers.rmsnorm), "x weight"),
        _trained("Liger", training.liger_norm, "x weight"),
    ],
    "linear_cross_entropy_training": [
        _trained("torch.compile", training.compiled_loss, "x w", graph=False)
    ],
    "gated_delta_rule_training": [_fla("FLA", recurrent.fla_gated_delta_rule, "q k v g beta")],
    "gla_training": [_fla("FLA, few configs", recurrent.fla_gla, "q k v g")],
    "kda_training": [_fla("FLA, few configs", recurrent.fla_kda, "q k v g beta")],
    "mamba2_training": [_fla("FLA", training.fla_mamba2, "x dt rate into out_of")],
    "moe_training": [Peer("grouped_mm", training.moe_grouped, checked=False)],
}
_ENTRIES = {
    "deltanet_o": {"entry": "deltanet_o_helion.py"},
    "deltanet_h": {"entry": "deltanet_h_helion.py", "PyTorch entry": "deltanet_h_torch.py"},
    "moe": {"entry": "moe_triton.py"},
}
_TYPES = {"deltanet_o": ("f32", "bf16"), "deltanet_h": ("f32", "bf16")}

# More figures about one of our results.
EXTRAS: dict[str, Callable[[Inputs, dict[str, torch.Tensor]], dict[str, float]]] = {
    "moe": peers.against_moe_layer
}


def path_of(suite: str) -> Path:
    return spec_path(SHAPES[suite][0] if suite in SHAPES else suite.removesuffix("_training"))


def shape(suite: str, number: int, options: Options) -> Shape:
    """What sets a row's inputs apart from the sample."""
    if suite in SHAPES and not options.dry_run:
        return SHAPES[suite][1][number]
    absent = cases(suite, options)[number].absent
    return Shape({}, f"no {', '.join(absent)}" if absent else "")


@cache
def build(suite: str, tuned: bool = True) -> Built:
    path, tuned = path_of(suite), tuned and (suite not in SHAPES or suite in TRAINED)
    return driver.build_file(path) if tuned else driver.build(path.read_text("utf-8"), path=path)


def cases(suite: str, options: Options) -> list[Case]:
    op = build(suite).op
    lines = op.tests[:1] if options.dry_run else op.benches
    if suite in SHAPES and not options.dry_run:
        types = {t.name: t.options[0] for t in op.types}
        rows = SHAPES[suite][1]
        made = (Case(x.sizes, types, x.scalars, absent=x.absent, members=x.members) for x in rows)
        return [with_implied(op, case) for case in made]
    if suite not in _TYPES:
        return list(lines)
    shapes = {tuple(sorted(case.sizes.items())): case for case in lines}
    return [replace(case, types={"X": x}) for x in _TYPES[suite] for case in shapes.values()]


def columns(suite: str, number: int, options: Options) -> list[Column]:
    """The columns of the suite's `number`-th case."""
    found: list[Column] = [*_ours(suite), *_PEERS[suite]]
    if options.entries and cases(suite, options)[number].types.get("X", "f32") == "f32":
        for name, file in _ENTRIES.get(suite, {}).items():
            found.append(_entry(suite, name, options.entries / file))
    return [x for x in found if not any(word.lower() in x.name.lower() for word in options.skip)]


def _ours(suite: str) -> list[Ours]:
    found = []
    for backend in BACKENDS:
        file = f"{backend.lower()}_kernel.py"
        if file not in build(suite).files:
            continue
        text, untuned = build(suite).files[file], build(suite, tuned=False).files[file]
        found.append(Ours(backend, text))
        if suite in TRAINED:
            continue
        if any(tensor.listed and not tensor.sizes for tensor in build(suite).op.inputs):
            found.append(Ours(f"{backend}, listed", text, listed=True))
        found += [Ours(f"{backend}, untuned", untuned)] if untuned != text else []
    return found


def _entry(suite: str, name: str, path: Path) -> Peer:
    if suite == "moe":
        return Peer(name, partial(peers.moe_entry, path), graph=False, checked=False)
    return Peer(name, partial(peers.entry, path))
