"""A few layers of each model with random weights, and the process that times one task on them."""

import importlib
import inspect
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import torch

from benchmarks import peers, training
from codegen.harness import device as devices
from codegen.harness import timing
from codegen.harness.built import summarise
from examples.backends import running_on

_TOKENS = (4, 2048)
_SAMPLE = 4096  # elements of a result, which are compared with the stock model's
_SHARED = {"vocab_size": 8192, "hidden_size": 2048, "num_hidden_layers": 4}
# The widths of Llama 3.2 1B and of Qwen3-Next 80B, which gets a dense MLP in its experts' place.
_CONFIGS: dict[str, dict[str, Any]] = {
    "llama": {"intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8},
    "qwen3_next": {"num_experts": 0},
}
_TINY = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}


class Job(NamedTuple):
    model: str
    task: str
    column: str


def serve(pipe: Connection, job: Job, tiny: bool) -> None:
    """Sends a sample of the first result, and when asked, the time. A problem is sent as text."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    device = devices.prepare()
    try:
        model = _model(job, tiny, device)
        with _implementation(job):
            call = _task(job.task, model, (2, 20) if tiny else _TOKENS)
            found = call().flatten()
            torch.manual_seed(0)
            pipe.send(found[torch.randint(len(found), (_SAMPLE,))].tolist())
            pipe.recv()
            peers.retune_fla()
            call()
            pipe.send(timing.eager_us(call, seconds=1) if device.type == "cuda" else 0.0)
    except Exception as error:  # a library or a kernel's compiler may raise anything
        pipe.send(summarise(error))


def _example(job: Job) -> Any:
    return job.column not in ("stock", "FLA") and importlib.import_module(f"examples.{job.model}")


def _implementation(job: Job) -> AbstractContextManager[Any]:
    if example := _example(job):
        return running_on(job.column.lower(), example)
    if job.model == "llama":
        return nullcontext()
    from transformers.models.qwen3_next import modeling_qwen3_next as stock

    # Left alone, transformers would take FLA wherever it imports, and else PyTorch.
    rule = inspect.unwrap(stock.torch_chunk_gated_delta_rule)
    if job.column == "FLA":
        rule = importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
        training.allow_fla_backward()
    return mock.patch.object(stock, "torch_chunk_gated_delta_rule", rule)


def _model(job: Job, tiny: bool, device: torch.device) -> Any:
    """It has the same weights in every process."""
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.monkey_patching import register_patch_mapping

    settings = _SHARED | _CONFIGS[job.model] | (_TINY if tiny else {})
    if example := _example(job):
        register_patch_mapping(example.LAYERS)
        settings |= {"attn_implementation": "gencode"} if job.model == "llama" else {}
    config = AutoConfig.for_model(job.model, **settings)
    torch.manual_seed(0)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def _task(task: str, model: Any, shape: tuple[int, int]) -> Callable[[], torch.Tensor]:
    """The call gives the last logits, or the embedding's gradient, which all layers go into."""
    torch.manual_seed(0)
    ids = torch.randint(model.config.vocab_size, shape).to(model.device)
    model.train(task != "prefill")
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def prefill() -> Any:
        with torch.no_grad():
            return model(ids, use_cache=True, logits_to_keep=1).logits

    def step() -> Any:
        optimiser.zero_grad()
        model(ids, labels=ids, use_cache=False).loss.backward()
        optimiser.step()
        return model.get_input_embeddings().weight.grad

    return prefill if task == "prefill" else step
