import json

import pytest
from ollama_native import ollama_native

from agentskit.testing import AdapterContractSuite


def encode(reply):
    """The lines that Ollama would send for `reply`."""
    for piece in reply.pieces:
        yield line({"content": piece})
    for call in reply.calls:
        function = {"name": call.name, "arguments": json.loads(call.arguments)}
        yield line({"content": "", "tool_calls": [{"id": call.id, "function": function}]})
    yield line(
        {"content": ""},
        done=True,
        done_reason="length" if reply.finish == "length" else "stop",
        prompt_eval_count=reply.usage.input_tokens,
        eval_count=reply.usage.output_tokens,
    )


def line(message, **fields):
    return json.dumps({"message": {"role": "assistant", **message}, "done": False, **fields}) + "\n"


class TestOllamaNative(AdapterContractSuite):
    arguments_are_text = False  # Ollama sends arguments already parsed.

    @pytest.fixture
    def adapter(self, provider):
        url = provider.serve(encode, content_type="application/x-ndjson")
        return ollama_native("any-model", base_url=url)
