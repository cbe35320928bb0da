"""examples/ against the stock models of transformers, which is imported late since that is slow."""

import inspect
import os
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from unittest import mock

import pytest
import torch

from examples.backends import running_on
from tests.support import DEVICE

SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.2,
    "eos_token_id": None,
}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "num_hidden_layers": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}
WITHIN = 1e-4  # relative, in L2, in f32

slow = pytest.mark.slow
families = pytest.mark.parametrize("family", ["llama", "qwen3_next"])
kernels = pytest.mark.parametrize("backend", ["triton", pytest.param("helion", marks=slow)])


def glue(family):
    return import_module(f"examples.{family}")


@pytest.fixture(autouse=True, scope="module")
def without_fla():
    """Where FLA is installed, the stock model would use it."""
    stock = import_module("transformers.models.qwen3_next.modeling_qwen3_next")
    names = "torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"
    with mock.patch.multiple(stock, **{x: inspect.unwrap(getattr(stock, x)) for x in names}):
        yield


def with_ours(family, make):
    """The model that `make` gives, and the same with the example's layers."""
    from transformers.monkey_patching import clear_patch_mapping, register_patch_mapping

    stock = make()
    register_patch_mapping(glue(family).LAYERS)
    try:
        ours = make(**{"attn_implementation": "gencode"} if family == "llama" else {})
    finally:
        clear_patch_mapping()
    return stock.to(DEVICE).eval(), ours.to(DEVICE).eval()


def small(kind, **changes):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = SMALL | (DELTA if kind == "qwen3_next" else {}) | changes
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes))
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.data.uniform_(-5, -2)  # a mild decay, so that the state matters
        elif weight.ndim == 1:
            weight.data.uniform_(0.5, 1.5)
    return model.to(DEVICE)


def pair(family, **changes):
    return with_ours(family, partial(small, family, **changes))


def batch(*rows):
    """A row is its padding on the left, its tokens, and its padding on the right."""
    mask = torch.tensor([[0] * left + [1] * count + [0] * right for left, count, right in rows])
    ids = torch.randint(1, 50, mask.shape, generator=torch.Generator().manual_seed(1)) * mask
    return {"input_ids": ids.to(DEVICE), "attention_mask": mask.to(DEVICE)}


@contextmanager
def calling(backend, family, *ops):
    """Fails unless the model calls these functions of the back end's files."""
    example = glue(family)
    with running_on(backend, example):
        assert all(backend in getattr(example, op).__module__ for op in ops)
        spies = {op: mock.Mock(wraps=getattr(example, op)) for op in ops}
        with mock.patch.multiple(example, **spies):
            yield
    assert [op for op, spy in spies.items() if not spy.called] == []


TRAINING = {"llama": ("attention_padded", "rmsnorm"), "qwen3_next": ("gated_delta_rule",)}
DECODING = TRAINING | {"qwen3_next": ("gated_delta_rule", "gdn_decode")}


def gap(got, want):
    assert got.shape == want.shape and want.any()
    return float((got.double() - want.double()).norm() / want.double().norm())


def training_gaps(stock, ours, inputs):
    """Of the logits, padding included, and of each parameter's gradient."""
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    found = []
    for model in ours, stock:
        result = model(**inputs, labels=labels, use_cache=False)
        result.loss.backward()
        gradients = {name: weight.grad for name, weight in model.named_parameters()}
        found.append({"logits": result.logits.detach(), **gradients})
    return {name: gap(found[0][name], want) for name, want in found[1].items()}


def generated(stock, ours, inputs, count=3, **options):
    """The greedy tokens, which must be the same, and the gap of their logits."""
    options |= {"max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    got, want = (model.generate(**inputs, **options) for model in (ours, stock))
    assert got.sequences.tolist() == want.sequences.tolist()
    return got.sequences, gap(torch.stack(got.logits), torch.stack(want.logits))


def beyond(gaps, within=WITHIN):
    return {name: x for name, x in gaps.items() if not x < within}


@kernels
@pytest.mark.parametrize("family", ["llama", pytest.param("qwen3_next", marks=slow)])
def test_logits_and_every_gradient_match_with_padding_on_both_sides(family, backend):
    with calling(backend, family, *TRAINING[family]):
        assert beyond(training_gaps(*pair(family), batch((2, 5, 0), (0, 4, 3)))) == {}


@kernels
@pytest.mark.parametrize("family", [pytest.param("llama", marks=slow), "qwen3_next"])
def test_greedy_generation_with_a_cache_matches(family, backend):
    with calling(backend, family, *DECODING[family]):
        assert generated(*pair(family), batch((2, 3, 0), (0, 5, 0)))[1] < WITHIN


@slow
@families
def test_training_matches_over_several_tiles_and_chunks(family):
    more = {"num_attention_heads": 4, "num_key_value_heads": 2}
    more |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4} if family != "llama" else {}
    stock, ours = pair(family, **more)
    ours.train().gradient_checkpointing_enable()
    with calling("triton", family, *TRAINING[family]):
        assert beyond(training_gaps(stock, ours, batch((70, 80, 0), (0, 133, 17)))) == {}


@slow
@families
@pytest.mark.parametrize("options", [{"cache_implementation": "static"}, {"num_beams": 2}], ids=str)
def test_other_ways_to_generate_match(family, options):
    with calling("triton", family, *DECODING[family]):
        assert generated(*pair(family), batch((2, 3, 0), (0, 5, 0)), **options)[1] < WITHIN


@slow
@families
@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_a_cache_takes_any_number_of_tokens_at_a_time(family, static, masked):
    from transformers import DynamicCache, StaticCache

    stock, ours = pair(family)
    ids, mask = batch((2 * masked, 9 - 2 * masked, 0), (0, 9, 0)).values()
    cache = StaticCache(ours.config, 12) if static else DynamicCache(config=ours.config)
    with calling("triton", family, *DECODING[family]):
        parts = [
            ours(ids[:, a:b], mask[:, :b] if masked else None, past_key_values=cache).logits
            for a, b in ((0, 3), (3, 4), (4, 8), (8, 9))
        ]
    assert gap(torch.cat(parts, 1).detach(), stock(ids, mask).logits.detach()) < WITHIN


@slow
@families
@pytest.mark.parametrize("autocast", [False, True])
def test_bf16_is_about_as_close_to_f32_as_the_stock_model_in_bf16(family, autocast):
    exact, inputs = pair(family)[0], batch((2, 18, 0), (0, 20, 0))
    stock, ours = (x if autocast else x.bfloat16() for x in pair(family))
    errors = []
    with calling("triton", family, *DECODING[family]):
        for model in stock, ours:
            exact.zero_grad()
            model.forward = torch.autocast(DEVICE.type, torch.bfloat16, autocast)(model.forward)
            errors.append(max(training_gaps(exact, model, inputs).values()))
        ours.generate(**inputs, max_new_tokens=2)
    assert errors[1] < 2 * errors[0]


def refused():
    """What each call must be refused for, with the model and the call's keywords."""
    packed = {"position_ids": torch.tensor([[0, 1, 0, 1]], device=DEVICE), "use_cache": False}
    square = torch.ones(1, 1, 4, 4, dtype=torch.bool, device=DEVICE)
    ends = {"cu_seq_lens_q": torch.tensor([0, 2, 4], device=DEVICE)}
    llama = pair("llama", attention_dropout=0.1)[1]
    yield "packed sequences", llama, packed
    yield "cu_seq_lens_q", llama, ends
    yield "batch, tokens", llama, {"attention_mask": square}
    yield "output_attentions", llama, {"output_attentions": True}
    yield "softcap", llama, {"softcap": 30.0}
    yield "causal", llama, {"is_causal": False}
    yield "dropout", llama.train(), {}
    mistral = small("mistral", sliding_window=2)
    mistral.set_attn_implementation("gencode")
    yield "sliding window", mistral, {}
    yield "cu_seq_lens_q", pair("qwen3_next")[1], ends


def test_what_the_ops_cannot_do_raises():
    for reason, model, keywords in refused():
        with pytest.raises(NotImplementedError, match=reason):
            model(batch((0, 4, 0))["input_ids"], **keywords)


@slow
def test_no_gradient_goes_through_a_decode_step_unnoticed():
    ours, ids = pair("qwen3_next")[1], batch((0, 4, 0))["input_ids"]
    with torch.no_grad():
        cache = ours(ids[:, :3]).past_key_values
    with pytest.raises(NotImplementedError, match="no backward pass"):
        ours(ids[:, 3:], past_key_values=cache).logits.sum().backward()


@slow
@pytest.mark.skipif("GENCODE_LLAMA" not in os.environ, reason="GENCODE_LLAMA names no model")
def test_a_pretrained_llama_matches():
    """Prints the figures of docs/models.md."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = os.environ["GENCODE_LLAMA"]
    load = partial(AutoModelForCausalLM.from_pretrained, name, dtype="float32")
    stock, ours = with_ours("llama", load)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    prompts = ["The capital of France is", "Once upon a time, in a small"]
    left, right = (
        tokenizer(prompts, padding=True, padding_side=side, return_tensors="pt").to(DEVICE)
        for side in ("left", "right")
    )
    both = {key: torch.stack([left[key][0], right[key][0], right[key][1]]) for key in left}
    with calling("triton", "llama", *TRAINING["llama"]):
        tokens, cached = generated(stock, ours, left, count=8)
        print(f"\n{tokenizer.batch_decode(tokens)}\nlogits with a cache {cached:.1e}")
        gaps = training_gaps(stock, ours, both)
    print(f"logits {gaps['logits']:.1e}, worst of {len(gaps) - 1} gradients", end=" ")
    print(f"{max(x for name, x in gaps.items() if name != 'logits'):.1e}")
    assert beyond(gaps | {"with a cache": cached}) == {}
