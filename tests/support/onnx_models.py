"""Tiny models in the layout of sentence-transformers, so that tests download nothing."""

import json
import sys

import numpy
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WORDS = ["[UNK]", "[CLS]", "holiday", "parking", "refunds", "cats", "days"]


def write_model(folder, pooling="mean_tokens", cross_encoder=False):
    """Each known word has an axis of its own. A cross-encoder counts "holiday"."""
    if sys.version_info >= (3, 15):
        pytest.skip("onnxruntime has no build for this Python. Use 3.14: uv run -p 3.14 nox")
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", "$A $B", [("[CLS]", 1)])
    tokenizer.enable_padding(length=4)  # Published tokenizers carry such leftovers.
    tokenizer.enable_truncation(4)

    table = numpy.eye(len(WORDS), dtype="float32")
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["tokens"])]
    if cross_encoder:
        table = table[:, 2].copy()
        nodes.append(helper.make_node("ReduceSum", ["tokens"], ["score"]))
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, None])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(table, "table")],
    )
    (folder / "1_Pooling").mkdir(parents=True)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    save(model, folder / "model.onnx")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    return f"local:{folder}"
