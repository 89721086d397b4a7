import base64
import json
import threading
from array import array
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import openai
import pytest
from google import genai

from agentskit.adapters import embedder_for
from agentskit.core import AuthenticationError, ConfigError, ServerError
from agentskit.testing import EmbedderContractSuite
from support.documents import word_vector


def answer(body):
    """What a provider replies. OpenAI's items may come in any order."""
    if "requests" in body:
        texts = [request["content"]["parts"][0]["text"] for request in body["requests"]]
        return {"embeddings": [{"values": word_vector(text)} for text in texts]}
    vectors = [word_vector(text) for text in body["input"]]
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(array("f", vector)).decode() for vector in vectors]
    return {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)][::-1]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, body))
        status, reply = self.server.replies.pop(0) if self.server.replies else (200, answer(body))
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after", "0")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("model", ["openai:small", "gemini:embedding", "ollama:nomic-embed-text"])
class TestContract(EmbedderContractSuite):
    @pytest.fixture
    def embedder(self, model, server):
        return embedder_for(model, base_url=server.url)

    @pytest.fixture
    def failing_embedder(self, model, server):
        server.replies.append((500, {"error": {"message": "Down."}}))
        return embedder_for(model, base_url=server.url, retries=0)


@pytest.mark.parametrize(
    ("model", "texts", "sizes"),
    [
        ("openai:small", ["a"] * 2050, [2, 2048]),
        ("openai:small", ["é" * 4000] * 40, [3, 37]),
        ("gemini:embedding", ["a"] * 230, [30, 100, 100]),
        ("mistral:embed", ["a" * 1000] * 20, [4, 16]),
        ("together:bge", ["a"] * 40, [8, 32]),
    ],
)
async def test_requests_stay_within_each_hosts_limits(model, texts, sizes):
    seen = []

    def reply(request):
        body = json.loads(request.content)
        seen.append(len(body.get("input") or body["requests"]))
        return httpx.Response(200, json=answer(body))

    async with httpx.AsyncClient(transport=httpx.MockTransport(reply)) as client:
        vectors = await embedder_for(model, api_key="key", client=client).embed(texts)
    assert (sorted(seen), len(vectors)) == (sizes, len(texts))
    assert vectors[-1] == pytest.approx(word_vector(texts[-1]))


async def test_requests_are_those_of_the_official_clients(server):
    url, texts = server.url, ["one", "two"]
    await embedder_for("openai:small", base_url=f"{url}/v1", dimensions=8).embed(texts)
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key") as client:
        await client.embeddings.create(model="small", input=texts, dimensions=8)
        await embedder_for("openai:small", client=client, dimensions=8).embed(texts)
    server.requests[1][1].pop("encoding_format")
    assert server.requests[0] == server.requests[1] == server.requests[2]

    await embedder_for("gemini:embed-1", base_url=url, dimensions=8).embed(texts, query=True)
    with genai.Client(
        api_key="key", http_options={"base_url": url, "api_version": "v1beta"}
    ) as client:
        config = {"task_type": "RETRIEVAL_QUERY", "output_dimensionality": 8}
        client.models.embed_content(model="embed-1", contents=texts, config=config)
    for request in server.requests[4][1]["requests"]:
        request["content"].pop("role", None)
    assert server.requests[3] == server.requests[4]


async def test_a_model_that_expects_a_prefix_gets_it(server):
    embedder = embedder_for("ollama:nomic-embed-text:v1.5", base_url=server.url)
    await embedder.embed(["a"], query=True)
    await embedder.embed(["b"])
    sent = [(path, *body["input"]) for path, body in server.requests]
    assert sent == [("/v1/embeddings", "search_query: a"), ("/v1/embeddings", "search_document: b")]


async def test_only_the_limited_request_is_repeated_and_a_bad_key_is_not_shown(server):
    embedder = embedder_for("vllm:m", base_url=server.url, api_key="secret-key-1", batch_size=1)
    server.replies += [(200, answer({"input": ["a"]})), (429, {"error": "Slow down."})]
    await embedder.embed(["a", "b"])
    assert [body["input"] for _, body in server.requests] == [["a"], ["b"], ["b"]]

    server.replies.append((401, {"error": "secret-key-1 is wrong"}))
    with pytest.raises(AuthenticationError) as caught:
        await embedder.embed(["a"])
    assert "secret-key-1" not in f"{caught.value} {embedder!r}"


@pytest.mark.parametrize(
    "reply",
    [[], {}, {"data": []}, *({"data": [{"embedding": v}]} for v in ([], [0, 0], [None], "!"))],
)
async def test_a_reply_without_a_usable_vector_is_an_error(server, reply):
    server.replies.append((200, reply))
    with pytest.raises(ServerError, match="unreadable"):
        await embedder_for("openai:m", base_url=server.url, retries=0).embed(["a"])


@pytest.mark.parametrize("model", ["anthropic:claude", "text-embedding-3-small", "openai:"])
def test_a_name_that_is_no_embedder_lists_the_providers(model):
    with pytest.raises(ConfigError, match=r"gemini.*ollama"):
        embedder_for(model)
