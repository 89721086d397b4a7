"""The 8-bit export of a Llama model, and its cache, on a tiny model with random weights."""

import asyncio
import json
import threading
from importlib.util import find_spec
from unittest.mock import patch

import numpy
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from agentskit.adapters import adapter_for
from agentskit.adapters._local._context import Context
from agentskit.adapters._local._files import Abandoned
from agentskit.adapters._local._loader import load_engine
from agentskit.core import BadRequestError, Done, Message, ModelSettings, Request

HIDDEN_SIZE, INTERMEDIATE_SIZE, VOCABULARY_SIZE = 96, 200, 257
CONFIG = {
    "model_type": "llama",
    "hidden_size": HIDDEN_SIZE,
    "intermediate_size": INTERMEDIATE_SIZE,
    "vocab_size": VOCABULARY_SIZE,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "eos_token_id": 256,
}
LAYER_SHAPES = {
    "input_layernorm": (HIDDEN_SIZE,),
    "post_attention_layernorm": (HIDDEN_SIZE,),
    "self_attn.q_proj": (64, HIDDEN_SIZE),
    "self_attn.k_proj": (32, HIDDEN_SIZE),
    "self_attn.v_proj": (32, HIDDEN_SIZE),
    "self_attn.o_proj": (HIDDEN_SIZE, 64),
    "mlp.gate_proj": (INTERMEDIATE_SIZE, HIDDEN_SIZE),
    "mlp.up_proj": (INTERMEDIATE_SIZE, HIDDEN_SIZE),
    "mlp.down_proj": (HIDDEN_SIZE, INTERMEDIATE_SIZE),
}
SHAPES = {
    "model.embed_tokens": (VOCABULARY_SIZE, HIDDEN_SIZE),
    "model.norm": (HIDDEN_SIZE,),
    "lm_head": (VOCABULARY_SIZE, HIDDEN_SIZE),
    **{f"model.layers.{n}.{name}": shape for n in (0, 1) for name, shape in LAYER_SHAPES.items()},
}


def write_model(directory, seed=0, omitted=None, **config):
    """Write a model with an untied head, in two float16 shards."""
    from safetensors.numpy import save_file

    directory.mkdir(exist_ok=True)
    random = numpy.random.default_rng(seed)
    weights = {
        f"{name}.weight": random.normal(len(shape) == 1, 0.1, shape).astype("float16")
        for name, shape in SHAPES.items()
        if name != omitted
    }
    shards = {name: f"{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in weights.items() if shards[k] == shard}, directory / shard)
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "</s>"]
    tokenizer = Tokenizer(models.BPE({text: n for n, text in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    tokenizer.save(str(directory / "tokenizer.json"))
    for name, content in {
        "config.json": CONFIG | config,
        "model.safetensors.index.json": {"metadata": {}, "weight_map": shards},
        "tokenizer_config.json": {"chat_template": "{{messages[0].content}}", "eos_token": "</s>"},
    }.items():
        (directory / name).write_text(json.dumps(content))
    return directory


@pytest.fixture(autouse=True)
def export_cache(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime", reason="It has no build for this Python.")
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"


async def get_reply(directory):
    request = Request([Message.user("Hello")], settings=ModelSettings(max_tokens=10))
    async with adapter_for(f"local:{directory}").stream(request) as chunks:
        last = [chunk async for chunk in chunks][-1]
    return last.message.text if isinstance(last, Done) else last.error


@pytest.mark.torch
def test_logits_match_transformers_across_batches_and_truncation(tmp_path):
    from transformers import AutoConfig

    from agentskit.adapters._local._onnx_model import OnnxModel
    from agentskit.adapters._local._torch_model import TorchModel

    directory = write_model(tmp_path / "model")
    config = AutoConfig.from_pretrained(directory)
    cache = OnnxModel(directory, config, threading.Event()).create_cache()
    reference = TorchModel(directory).create_cache()
    random = numpy.random.default_rng(1)
    for prefix_length, token_count in [(0, 1), (1, 40), (41, 1), (42, 128), (9, 5), (0, 3)]:
        tokens = random.integers(VOCABULARY_SIZE, size=token_count).tolist()
        cache.truncate(prefix_length)
        reference.truncate(prefix_length)
        logits, expected = cache.extend(tokens), reference.extend(tokens)
        assert (logits - expected).std() < 0.15 * expected.std()  # A wrong graph gives about 0.8.


@pytest.mark.local
@pytest.mark.parametrize("token_count", [1, 128, 257])
def test_a_repeated_prompt_gets_identical_logits(tmp_path, token_count):
    from transformers import AutoConfig

    from agentskit.adapters._local._onnx_model import OnnxModel

    directory = write_model(tmp_path / "model")
    model = OnnxModel(directory, AutoConfig.from_pretrained(directory), threading.Event())
    context, prompt = Context(model.create_cache()), list(range(token_count))

    def run_to_completion(steps):
        def yield_result():
            yield (yield from steps)

        return list(yield_result())[-1]

    first = run_to_completion(context.compute_prompt_logits(prompt))
    run_to_completion(context.compute_logits([*prompt, 7]))
    repeated = run_to_completion(context.compute_prompt_logits(prompt))
    assert context.tokens == prompt
    assert numpy.array_equal(first, repeated)


@pytest.mark.local
async def test_an_export_is_reused_until_the_weights_change(tmp_path, export_cache):
    directory = write_model(tmp_path / "model")
    first, concurrent = await asyncio.gather(get_reply(directory), get_reply(directory))
    [graph] = export_cache.rglob("*.onnx")
    modified = graph.stat().st_mtime_ns
    assert first == concurrent == await get_reply(directory)
    assert graph.stat().st_mtime_ns == modified

    changed = await get_reply(write_model(directory, seed=1))
    assert len(list(export_cache.rglob("*.data"))) == 1
    assert first != changed == await get_reply(write_model(tmp_path / "copy", seed=1))


@pytest.mark.local
async def test_a_cancelled_export_is_not_used(tmp_path, export_cache):
    directory, cancelled = write_model(tmp_path / "model"), threading.Event()
    cancelled.set()
    with pytest.raises(Abandoned):
        load_engine(directory, cancelled)
    assert not list(export_cache.rglob("*.onnx"))
    assert isinstance(await get_reply(directory), str)


@pytest.mark.local
async def test_a_model_runs_when_the_cache_cannot_be_written(tmp_path, export_cache):
    export_cache.touch()
    assert isinstance(await get_reply(write_model(tmp_path / "model")), str)


@pytest.mark.local
async def test_a_missing_weight_is_named(tmp_path):
    error = await get_reply(write_model(tmp_path / "model", omitted="model.norm"))
    assert isinstance(error, BadRequestError)
    assert "model.norm.weight is missing" in str(error)


UNSUPPORTED_CONFIGS = [
    {"model_type": "mistral", "sliding_window": 4},
    {"hidden_act": "gelu"},
    {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
]


@pytest.mark.local
@pytest.mark.parametrize("config", [*UNSUPPORTED_CONFIGS, {"attention_bias": True}])
async def test_another_architecture_names_the_torch_extra(tmp_path, config):
    def find_spec_without_torch(name):
        return None if name == "torch" else find_spec(name)

    with patch("agentskit.adapters._local._loader.find_spec", find_spec_without_torch):
        error = await get_reply(write_model(tmp_path / "model", **config))
    assert isinstance(error, BadRequestError)
    assert "./packages/adapters[torch]" in str(error)


@pytest.mark.torch
@pytest.mark.parametrize("config", UNSUPPORTED_CONFIGS)
async def test_another_architecture_runs_on_torch(tmp_path, export_cache, config):
    assert isinstance(await get_reply(write_model(tmp_path / "model", **config)), str)
    assert not export_cache.exists()
