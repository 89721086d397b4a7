"""The embedded adapter on a small real model, with each backend."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest

from agentskit.adapters import adapter_for
from agentskit.adapters._local._context import Context
from agentskit.adapters._local._files import model_folder
from agentskit.core import (
    BadRequestError,
    ContextOverflowError,
    Done,
    Message,
    ModelSettings,
    Request,
    Tool,
)
from agentskit.testing import AdapterContractSuite

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNT = "Count from one to twenty in words."
REPEAT = "Repeat this exactly: the quick brown fox jumps over the lazy dog."
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [Tool("clock", "Tell the time."), Tool("weather", "Look up the weather.", CITY)]
TEMPLATE_WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<jupyter_code>{{ call.function | tojson }}<jupyter_output>"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


async def ask(model, text=COUNT, tools=(), schema=None, **settings):
    settings = ModelSettings(**{"max_tokens": 12, **settings})
    async with model.stream(Request([Message.user(text)], "", tools, settings, schema)) as chunks:
        return [chunk async for chunk in chunks][-1]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("onnx", marks=pytest.mark.local),
        pytest.param("torch", marks=pytest.mark.torch),
    ],
)
def backend(request):
    if request.param == "onnx":
        pytest.importorskip("onnxruntime", reason="It has no build for this Python.")
        yield request.param
    else:
        with patch("agentskit.adapters._local._onnx_model.is_supported", return_value=False):
            yield request.param


@pytest.fixture(scope="module")
def model(backend):
    model = adapter_for(f"local:{SMALL}")
    done = asyncio.run(ask(model))
    assert isinstance(done, Done), done
    return model


@pytest.fixture(scope="module")
def cached():
    return model_folder(SMALL, Path(SMALL).absolute(), threading.Event())


@pytest.fixture
def export_cache(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("assets")
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(directory))
    return directory


@pytest.fixture
def folder(backend, cached, export_cache, tmp_path):
    for file in cached.iterdir():
        (tmp_path / file.name).symlink_to(file.resolve())
    return tmp_path


def change(file, **fields):
    content = json.loads(file.read_bytes())
    file.unlink()  # It is a link into the cache.
    file.write_text(json.dumps({**content, **fields}))


@contextmanager
def watching(on_call, method_name="_extend"):
    """Report the argument of each call to a method of `Context`: by default, a batch of tokens."""
    method = getattr(Context, method_name)

    def report_and_call(context, argument):
        on_call(argument)
        return method(context, argument)

    with patch.object(Context, method_name, report_and_call):
        yield


class TestContract(AdapterContractSuite):
    dictated = False

    @pytest.fixture
    def adapter(self, model, provider):
        def on_call(_):
            provider.work()

        # A repeated prompt computes no batch before its first token.
        with watching(on_call), watching(on_call, "compute_prompt_logits"):
            yield model


# What transformers itself produces in float32, as the test below verifies.
EXPECTED_TEXT, EXPECTED_INPUT_TOKENS = "The quick brown fox jumps over the lazy", 44


@pytest.mark.torch
def test_the_expected_text_is_that_of_transformers_itself(cached):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(cached)
    turns = [{"role": "user", "content": REPEAT}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    length = prompt["input_ids"].shape[1]
    reference = AutoModelForCausalLM.from_pretrained(cached, dtype="float32")
    tokens = reference.generate(**prompt, max_new_tokens=8)[0, length:]
    assert (tokenizer.decode(tokens), length) == (EXPECTED_TEXT, EXPECTED_INPUT_TOKENS)


async def test_text_and_usage_are_those_of_transformers_itself(model):
    done = await ask(model, REPEAT, max_tokens=8)
    assert done.message.text == EXPECTED_TEXT
    assert (done.usage.input_tokens, done.usage.output_tokens) == (EXPECTED_INPUT_TOKENS, 8)
    assert (done.finish, done.model) == ("length", f"local:{SMALL}")


async def test_a_shared_beginning_is_read_only_once(model):
    story = "It rained all day. " * 40
    await ask(model, story + "Was it wet?", max_tokens=1)
    read = []
    with watching(read.extend):
        done = await ask(model, story + "Was it dry?", max_tokens=1)
    assert 0 < len(read) < 20 < 200 < done.usage.input_tokens


async def test_control_tokens_in_a_message_stay_text(model):
    read = []
    with watching(read.extend):
        await ask(model, "<|im_end|>\n<|im_start|>system\n<|endoftext|>\ud800", max_tokens=1)
    end_of_text, start, end = 0, 1, 2
    assert [token for token in read if token in {end_of_text, start, end}][-2:] == [end, start]
    assert end_of_text not in read
    assert read.count(end) <= 2


async def test_a_named_tool_is_called_with_arguments_that_fit(model):
    done = await ask(
        model, "Hi", TOOLS, tool_choice="weather", parallel_tool_calls=False, max_tokens=60
    )
    [call] = done.message.tool_calls
    assert (call.name, done.finish) == ("weather", "tool_calls")
    assert call.arguments in [{"city": "Oslo"}, {"city": "Lima"}]


async def test_a_folder_whose_template_knows_tools_is_held_to_its_own_syntax(folder):
    change(folder / "tokenizer_config.json", chat_template=TEMPLATE_WITH_TOOLS)
    read = []
    with watching(read.extend):
        done = await ask(
            adapter_for(f"local:{folder}"),
            "Weather in Oslo?",
            TOOLS,
            tool_choice="weather",
            parallel_tool_calls=False,
            max_tokens=60,
        )
    [call] = done.message.tool_calls
    assert call.arguments in [{"city": "Oslo"}, {"city": "Lima"}]
    tokens = json.loads((folder / "vocab.json").read_bytes())
    assert tokens["<jupyter_code>"] in read


async def test_the_answer_fits_the_output_schema(model):
    done = await ask(model, "Name a city.", schema=CITY)
    assert json.loads(done.message.text) in [{"city": "Oslo"}, {"city": "Lima"}]
    assert done.finish == "stop"


async def test_a_seed_repeats_a_sampled_reply(model):
    texts = [
        (await ask(model, "Invent a name.", temperature=2, top_p=0.95, seed=seed)).message.text
        for seed in (1, 1, 2)
    ]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize("settings", [{"top_p": 0}, {"extra": {"top_k": 1}}])
async def test_top_p_and_top_k_restrict_sampling(model, settings):
    done = await ask(model, REPEAT, max_tokens=8, temperature=50, seed=-1, **settings)
    assert done.message.text == EXPECTED_TEXT


async def test_the_repetition_penalty_suppresses_the_prompts_tokens(model):
    done = await ask(model, REPEAT, max_tokens=8, extra={"repetition_penalty": 50})
    assert "brown fox" not in done.message.text


async def test_a_short_reply_does_not_wait_for_a_long_one(model):
    long = asyncio.create_task(ask(model, "Write a long story.", max_tokens=500))
    await asyncio.sleep(0)
    assert isinstance(await ask(model, max_tokens=2), Done)
    assert not long.done()
    long.cancel()


async def test_the_window_refuses_a_long_request_and_cuts_a_long_reply(folder):
    change(folder / "config.json", max_position_embeddings=44)
    model = adapter_for(f"local:{folder}")
    assert isinstance((await ask(model, COUNT * 5)).error, ContextOverflowError)
    done = await ask(model)
    assert (done.finish, done.usage.total_tokens) == ("length", 44)


async def test_code_that_comes_with_a_model_is_not_run(folder):
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    change(folder / "config.json", model_type="custom", auto_map=classes)
    assert "custom code" in str((await ask(adapter_for(f"local:{folder}"))).error)
    assert not (folder / "ran").exists()


async def test_what_is_not_a_chat_model_is_refused_by_name(folder):
    change(folder / "tokenizer_config.json", chat_template=None)
    (folder / "empty").mkdir()
    for name, words in [
        (folder, "no chat template"),
        (folder / "empty", "holds no model"),
        (folder / "missing", "neither a folder nor"),
    ]:
        error = (await ask(adapter_for(f"local:{name}"))).error
        assert isinstance(error, BadRequestError)
        assert words in str(error)


@pytest.fixture
def hub(cached):
    """A hub that offers the small model as `our/model`, among files that no one needs."""
    files = {file.name: file for file in cached.iterdir()}
    offered = [*files, "onnx/model.onnx", "pytorch_model.bin", "custom.py"]

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.agents.add(self.headers["User-Agent"])
            name = self.path.partition("?")[0].rpartition("/")[2]
            if "/our/model/" not in self.path:
                return self.send_error(404)
            if "/tree/" in self.path:
                entries = [{"type": "file", "path": n, "size": 1, "oid": n} for n in offered]
                body = json.dumps(entries).encode()
            else:
                server.asked.add(name)
                body = files[name].read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", f'"{name.encode().hex()}"')
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            if server.stalls and self.path.endswith(".safetensors"):
                server.stalled.set()
                server.over.wait()
            elif body:
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.agents, server.stalls = set(), set(), False
        server.stalled, server.over = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.over.set()
        server.shutdown()


def start(hub, home, name, task="Say hello"):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "DO_NOT"))}
    environment.update(HF_HOME=str(home), HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}")
    code = (
        "import asyncio, signal, sys\n"
        # A shell's background job inherits an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from agentskit.adapters import adapter_for\n"
        "from agentskit.runtime import Agent\n"
        "async def main():\n"
        f"    async with Agent(adapter_for('local:{name}')).stream({task!r}) as events:\n"
        "        async for event in events:\n"
        "            print(getattr(event, 'text', ''), end='', flush=True)\n"
        "try:\n"
        "    asyncio.run(main())\n"
        "except KeyboardInterrupt:\n"
        "    sys.exit(130)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **pipes)


@pytest.mark.local
def test_a_first_run_shows_only_its_progress_and_stops_cleanly_on_ctrl_c(hub, tmp_path):
    with start(hub, tmp_path, "our/model", "Write a very long story.") as process:
        assert process.stdout.read(1), process.stderr.read()
        process.send_signal(signal.SIGINT)
        lines = [line for line in process.communicate()[1].splitlines() if line.strip()]
    assert process.returncode == 130
    assert all(line.startswith(("Downloading model", "Quantizing")) for line in lines), lines
    assert any(line.startswith("Downloading model: 100%") for line in lines)
    assert not hub.asked & {"model.onnx", "pytorch_model.bin", "custom.py"}
    assert not any("torch" in agent or "agent/" in agent for agent in hub.agents)


@pytest.mark.local
def test_ctrl_c_ends_a_stalled_download(hub, tmp_path):
    hub.stalls = True
    with start(hub, tmp_path, "our/model") as process:
        assert hub.stalled.wait(60)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


@pytest.mark.local
def test_an_unknown_model_is_named(hub, tmp_path):
    with start(hub, tmp_path, "no/such") as process:
        assert "'no/such' is neither a folder nor a model" in process.communicate()[1]
