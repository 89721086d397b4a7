import subprocess
import sys

import numpy
import pytest
from tokenizers import Tokenizer, pre_tokenizers

from agentskit.adapters import embedder_for, reranker_for
from agentskit.core import ConfigError
from agentskit.testing import EmbedderContractSuite
from support.onnx_models import write_model

MINILM = "local:sentence-transformers/all-MiniLM-L6-v2"


class TestContract(EmbedderContractSuite):
    @pytest.fixture(params=["tiny", pytest.param(MINILM, marks=pytest.mark.local)])
    def embedder(self, request, tmp_path):
        return embedder_for(write_model(tmp_path) if request.param == "tiny" else request.param)

    @pytest.fixture
    def failing_embedder(self, tmp_path):
        name = write_model(tmp_path)
        (tmp_path / "model.onnx").write_bytes(b"cut short")
        return embedder_for(name)


async def test_the_models_own_limit_and_pooling_are_used(tmp_path):
    embedder = embedder_for(write_model(tmp_path / "mean"))
    limit, count = await embedder.token_limit()
    assert (limit, count("cats " * 100)) == (63, 100)
    inside, beyond = await embedder.embed(["cats " * size + "holiday" for size in (62, 63)])
    assert (inside[2] > 0, beyond[2]) == (True, 0)

    first_token = embedder_for(write_model(tmp_path / "cls", "cls_token"))
    assert await first_token.embed(["cats"]) == [[0, 1, 0, 0, 0, 0, 0]]
    with pytest.raises(ConfigError, match="mean or CLS"):
        await embedder_for(write_model(tmp_path / "last", "lasttoken")).embed(["cats"])


async def test_berts_tokens_are_counted_a_word_at_a_time_to_the_same_total(tmp_path):
    name, file = write_model(tmp_path), str(tmp_path / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.save(file)
    _, count = await embedder_for(name).token_limit()
    for text in ["", " cats  cats\n\ndays\tdays ", "it's 3.5%, naïve\xa0語"]:
        assert count(text) == len(tokenizer.encode(text, add_special_tokens=False))


async def test_a_reranker_reads_the_query_with_each_text(tmp_path):
    rerank = reranker_for(write_model(tmp_path, cross_encoder=True))
    assert await rerank("holiday", ["cats", "holiday holiday", ""]) == [1, 3, 1]


def test_it_needs_no_torch_and_names_its_extra(tmp_path):
    script = f"""
import asyncio, sys
from agentskit.adapters import embedder_for
embedder = embedder_for({write_model(tmp_path)!r})
assert "onnxruntime" not in sys.modules
asyncio.run(embedder.embed(["cats", "days"]))
assert "torch" not in sys.modules
sys.modules["onnxruntime"] = None
embedder_for("local")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith('"./packages/adapters[onnx]"\n')


def test_numpy_is_imported_before_onnxruntime_so_another_thread_may_import_it_too(tmp_path):
    script = f"""
import asyncio, sys
from agentskit.adapters import embedder_for
imports = []
sys.addaudithook(lambda event, details: event == "import" and imports.append(details[0]))
asyncio.run(embedder_for({write_model(tmp_path)!r}).embed(["cats"]))
assert imports.index("numpy") < imports.index("onnxruntime")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


REFUND_TEXT = "Refunds are paid within five days. " * 50
# The unit vector that the original weights give, in thousandths, as the `torch` test verifies.
EXPECTED_THOUSANDTHS = """
-36 -22 106 8 39 -23 -12 -20 -11 25 18 -120 -22 -73 -96 -52 -16 -30 -96 -6 81 -36 -54 -23 26 36 19
41 12 19 1 -66 -48 -119 -97 -2 -24 1 -43 -4 -136 -4 -17 58 -2 35 -58 -4 -5 33 -71 -6 -11 56 -42 57
11 -49 -6 -47 4 -93 -44 -40 -33 -6 -69 -35 40 -174 -21 -7 41 -24 4 52 61 68 -8 -35 3 21 49 -11 63
-28 -40 128 29 46 86 -33 -8 -48 -55 -21 -12 104 85 -45 79 28 -111 -40 66 -62 -5 53 -67 -50 -57 -4
33 31 -31 121 -55 -81 59 -57 31 163 29 -71 28 58 11 0 -73 108 -46 -26 49 -65 76 -15 -2 70 -43 50
-55 -37 -91 40 4 23 -28 -43 5 -73 15 5 -6 -5 -51 50 -44 -10 99 -11 37 -6 11 12 82 -51 -15 -41 -57
-31 2 -6 -27 -70 -0 -30 45 -15 51 28 50 -12 1 76 31 -0 -31 4 23 -34 29 -22 -120 19 57 5 86 21 53 67
93 -1 89 34 -16 -77 -61 83 -1 -25 -35 70 -4 -20 78 7 5 -62 34 -14 61 -18 94 -0 41 29 -87 6 -63 -4
-31 142 31 -69 -103 9 -12 -29 -22 15 78 -61 77 -57 63 -27 -1 24 -40 52 54 -26 31 92 22 -62 -34 -64
76 -131 -72 32 61 46 43 16 18 -59 -21 -14 -63 -58 4 30 -1 -18 -75 -6 -5 56 55 -1 -29 -6 -17 -43 -21
54 -1 73 82 -30 62 -36 -101 -2 -6 -66 41 90 23 40 -35 36 70 -39 80 62 -14 -57 -13 23 75 9 56 -23
127 70 28 -0 47 33 17 81 -19 31 7 18 -41 -6 65 5 -15 5 10 -4 -27 -46 36 -8 -106 -16 -8 -9 -54 -15
28 82 25 -21 -61 68 15 37 -15 -46 -21 -74 -12 87 3 -37 -26 -63 22 -36 -35 31 59 -23 52 -56 24 -65
26 -19 13 23 22 -54 -44 -4 -49 -38
"""
EXPECTED_VECTOR = numpy.array(EXPECTED_THOUSANDTHS.split(), float) / 1000


@pytest.mark.local
async def test_minilm_gives_the_vectors_of_the_original_weights():
    (vector,) = await embedder_for(MINILM).embed([REFUND_TEXT])
    assert vector @ EXPECTED_VECTOR > 0.975  # The weights are quantized.


@pytest.mark.torch
def test_the_expected_vector_is_that_of_transformers_itself():
    from transformers import AutoModel, AutoTokenizer

    name = MINILM.removeprefix("local:")
    tokens = AutoTokenizer.from_pretrained(name)(
        REFUND_TEXT, truncation=True, max_length=256, return_tensors="pt"
    )
    vector = AutoModel.from_pretrained(name)(**tokens)[0][0].mean(0).detach().numpy()
    assert vector / numpy.linalg.norm(vector) == pytest.approx(EXPECTED_VECTOR, abs=1e-3)


@pytest.mark.parametrize("mixes", [False, True])
async def test_texts_share_a_run_only_if_that_leaves_their_vectors_alone(tmp_path, mixes):
    import onnx

    name = write_model(tmp_path)
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    if mixes:  # as quantising by the range of a whole batch does
        model.graph.node[0].output[0] = "own"
        model.graph.node.append(onnx.helper.make_node("ReduceMean", ["own"], ["all"], axes=[0, 1]))
        model.graph.node.append(onnx.helper.make_node("Add", ["own", "all"], ["tokens"]))
    onnx.save(model, tmp_path / "model.onnx")
    embedder, texts = embedder_for(name), ["cats " * (n % 5) + "days " * (n % 7) for n in range(35)]
    alone = [(await embedder.embed([text]))[0] for text in texts]
    assert numpy.allclose(await embedder.embed(texts * 20), alone * 20, atol=1e-6)
