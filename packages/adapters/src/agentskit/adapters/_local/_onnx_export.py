"""Converts a Llama model's safetensors weights to an 8-bit ONNX graph, without PyTorch.

Activations are quantized per token and weights per output channel, so that each projection is one
integer matrix product. Both are first multiplied by a block-diagonal Hadamard matrix. That leaves
the product unchanged, and spreads the outliers that would otherwise dominate a token's scale.
"""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy
import onnx
import safetensors
from threadpoolctl import threadpool_limits

from ._files import create_missing_weight_error, create_progress_bar_class, list_weight_files

# Both operands are uint8. With int8 weights, x86 without VNNI saturates unless they have 7 bits.
ZERO_POINT = 128
MAX_QUANTIZED_MAGNITUDE = 127
MAX_HADAMARD_SIZE = 128
QUANTIZATION_BATCH_ROWS = 64  # A batch fits the processor's cache.
DATA_ALIGNMENT_BYTES = 65_536  # ONNX Runtime maps aligned tensors instead of copying them.


def export_model(
    model_directory: Path, config: Any, graph_path: Path, cancelled: threading.Event
) -> None:
    """Write the weights to the directory of `graph_path`, and then the graph, atomically.

    The inputs are `tokens`, `last_index` (the position of the last token in the sequence) and two
    cache buffers per layer. The outputs are the last token's `logits` and the updated buffers.
    """
    byte_count = sum(
        (model_directory / n).stat().st_size for n in list_weight_files(model_directory)
    )
    bar_class = create_progress_bar_class("Quantizing the model", cancelled)
    with (
        # BLAS threads spin between the small products, which is slow on a busy machine.
        threadpool_limits(1),
        bar_class(total=byte_count, unit="B", unit_scale=True) as bar,
        graph_path.with_suffix(".data").open("wb") as data_file,
        graph_path.with_suffix(".tmp").open("wb") as graph_file,
    ):
        model = _GraphBuilder(model_directory, config, data_file, bar.update).build_model()
        graph_file.write(model.SerializeToString())
        for file in (data_file, graph_file):
            file.flush()
            os.fsync(file.fileno())
    Path(graph_file.name).replace(graph_path)


class _GraphBuilder:
    """Collects nodes in ONNX's text syntax, and appends their constants to `data_file`."""

    def __init__(
        self,
        model_directory: Path,
        config: Any,
        data_file: BinaryIO,
        on_bytes_read: Callable[[int], object],
    ) -> None:
        self._on_bytes_read = on_bytes_read
        self._model_directory = model_directory
        self._config = config
        self._data_file = data_file
        self._nodes: list[str] = []
        self._initializers: list[Any] = []
        paths = [model_directory / name for name in list_weight_files(model_directory)]
        files: list[Any] = [safetensors.safe_open(path, "numpy") for path in paths]
        self._weight_files = {name: file for file in files for name in file.keys()}  # noqa: SIM118

    def build_model(self) -> Any:
        config = self._config
        embeddings = self._read_weight("model.embed_tokens")
        frequencies = config.rope_parameters["rope_theta"] ** (
            -numpy.arange(0, config.head_dim, 2, dtype="float32") / config.head_dim
        )
        self._nodes.append(f"""
            zero_float = Constant <value_float = 0.0> ()
            one_float = Constant <value_float = 1.0> ()
            one = Constant <value = int32 {{1}}> ()
            zero_point = Constant <value = uint8 {{{ZERO_POINT}}}> ()
            min_magnitude = Constant <value_floats = [1e-12]> ()
            max_activation = Constant <value_float = {MAX_QUANTIZED_MAGNITUDE:.1f}> ()
            last_axis = Constant <value_ints = [-1]> ()
            total_length = Add (last_index, one)
            sequence_length = Squeeze (total_length)
            end = Cast <to = {onnx.TensorProto.FLOAT}> (sequence_length)
            positions = Range (zero_float, end, one_float)
            position_column = Unsqueeze (positions, last_axis)
            angles = Mul (position_column, {self._add_constant(frequencies)})
            cosines = Cos (angles)
            sines = Sin (angles)
        """)
        hidden = self._add_node("Gather", self._add_constant(embeddings), "tokens")
        hidden = self._add_node(f"Cast <to = {onnx.TensorProto.FLOAT}>", hidden)
        layers = range(config.num_hidden_layers)
        for layer in layers:
            hidden = self._add_node("Add", hidden, self._add_attention(hidden, layer))
            if layer == layers[-1]:  # No later node reads the other tokens.
                hidden = self._add_node("Gather <axis = 1>", hidden, "last_axis")
            hidden = self._add_node("Add", hidden, self._add_feed_forward(hidden, layer))
        is_tied = config.tie_word_embeddings and "lm_head.weight" not in self._weight_files
        head = embeddings if is_tied else self._read_weight("lm_head")
        [logits] = self._add_projections(self._add_norm(hidden, "model.norm"), head)

        buffers = [f"{kind}_{layer}" for layer in layers for kind in ("keys", "values")]
        inputs = "".join(f", float[?, ?, ?, ?] past_{name}" for name in buffers)
        outputs = "".join(f", float[?, ?, ?, ?] present_{name}" for name in buffers)
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
            llama (int64[1, length] tokens, int32[1] last_index {inputs})
                => (float[1, 1, ?] logits {outputs}) {{
                {"\n".join(self._nodes)}
                logits = Identity ({logits})
            }}
        """)
        model.graph.initializer.extend(self._initializers)
        return model

    def _add_attention(self, hidden: str, layer: int) -> str:
        prefix = f"model.layers.{layer}"
        weights = [self._read_weight(f"{prefix}.self_attn.{name}_proj") for name in "qkv"]
        normalized = self._add_norm(hidden, f"{prefix}.input_layernorm")
        [packed] = self._add_projections(normalized, numpy.concatenate(weights))
        self._nodes.append(f"""
            attention_{layer}, present_keys_{layer}, present_values_{layer} =
                com.microsoft.GroupQueryAttention <
                    num_heads = {self._config.num_attention_heads},
                    kv_num_heads = {self._config.num_key_value_heads},
                    do_rotary = 1
                > ({packed}, "", "", past_keys_{layer}, past_values_{layer},
                   last_index, sequence_length, cosines, sines)
        """)
        output_weight = self._read_weight(f"{prefix}.self_attn.o_proj")
        return self._add_projections(f"attention_{layer}", output_weight)[0]

    def _add_feed_forward(self, hidden: str, layer: int) -> str:
        prefix = f"model.layers.{layer}"
        gate, up = self._add_projections(
            self._add_norm(hidden, f"{prefix}.post_attention_layernorm"),
            self._read_weight(f"{prefix}.mlp.gate_proj"),
            self._read_weight(f"{prefix}.mlp.up_proj"),
        )
        silu = self._add_node("com.microsoft.QuickGelu <alpha = 1.0>", gate)
        product = self._add_node("Mul", silu, up)
        return self._add_projections(product, self._read_weight(f"{prefix}.mlp.down_proj"))[0]

    def _add_norm(self, hidden: str, name: str) -> str:
        weight = self._add_constant(self._read_weight(name).astype("float32"))
        operator = f"SimplifiedLayerNormalization <epsilon = {self._config.rms_norm_eps:e}>"
        return self._add_node(operator, hidden, weight)

    def _add_projections(self, hidden: str, *weights: Any) -> list[str]:
        """Quantize `hidden` once, and return its product with the transpose of each weight."""
        add_node, add_constant = self._add_node, self._add_constant
        width = weights[0].shape[1]
        hadamard = _create_hadamard_matrix(math.gcd(width, MAX_HADAMARD_SIZE))
        blocks = add_node("Reshape", hidden, self._add_shape(-1, len(hadamard)))
        blocks = add_node("MatMul", blocks, add_constant(hadamard))
        rotated = add_node("Reshape", blocks, self._add_shape(1, -1, width))
        magnitudes = add_node("ReduceMax", add_node("Abs", rotated), "last_axis")
        token_scales = add_node(
            "Div", add_node("Max", magnitudes, "min_magnitude"), "max_activation"
        )
        scaled = add_node("Div", rotated, token_scales)
        activations = add_node("QuantizeLinear", scaled, "one_float", "zero_point")
        products = []
        for weight in weights:
            integers, channel_scales = map(add_constant, _quantize_weight(weight, hadamard))
            inputs = (
                activations,
                integers,
                "one_float",
                channel_scales,
                "zero_point",
                "zero_point",
            )
            product = add_node("com.microsoft.MatMulIntegerToFloat", *inputs)
            products.append(add_node("Mul", product, token_scales))
        return products

    def _add_shape(self, *dimensions: int) -> str:
        return self._add_node(f"Constant <value_ints = {list(dimensions)}>")

    def _add_node(self, operator: str, *inputs: str) -> str:
        output = f"value_{len(self._nodes)}"
        self._nodes.append(f"{output} = {operator} ({', '.join(inputs)})")
        return output

    def _add_constant(self, array: Any) -> str:
        file = self._data_file
        offset = file.seek(file.tell() + -file.tell() % DATA_ALIGNMENT_BYTES)
        length = file.write(array.view("uint8"))
        location = {"location": Path(file.name).name, "offset": offset, "length": length}
        tensor = onnx.TensorProto(
            name=f"constant_{len(self._initializers)}",
            data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
            dims=array.shape,
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[{"key": key, "value": str(value)} for key, value in location.items()],
        )
        self._initializers.append(tensor)
        return str(tensor.name)

    def _read_weight(self, module_name: str) -> Any:
        name = f"{module_name}.weight"
        if name not in self._weight_files:
            raise create_missing_weight_error(self._model_directory, name)
        weight = self._weight_files[name].get_tensor(name)
        self._on_bytes_read(weight.nbytes)
        return weight


def _create_hadamard_matrix(size: int) -> Any:
    """The orthonormal Sylvester matrix of `size` rows, which must be a power of two."""
    indices = numpy.arange(size)
    signs = (-1.0) ** numpy.bitwise_count(indices[:, None] & indices)
    return (signs / math.sqrt(size)).astype("float32")


def _quantize_weight(weight: Any, hadamard: Any) -> tuple[Any, Any]:
    """The rotated and transposed `weight` in uint8, and the scale of each output channel."""
    integers = numpy.empty(weight.shape[::-1], "uint8")
    scales = numpy.empty(len(weight), "float32")

    def quantize_batch(start: int) -> None:
        batch = slice(start, start + QUANTIZATION_BATCH_ROWS)
        rows = weight[batch].astype("float32")
        rows = (rows.reshape(-1, len(hadamard)) @ hadamard).reshape(rows.shape)
        scales[batch] = numpy.maximum(abs(rows).max(axis=1), 1e-12) / MAX_QUANTIZED_MAGNITUDE
        rows /= scales[batch, None]
        rows += ZERO_POINT
        integers[:, batch] = numpy.rint(rows, out=rows).astype("uint8").T

    with ThreadPoolExecutor(os.process_cpu_count(), "agentskit-quantize") as threads:
        list(threads.map(quantize_batch, range(0, len(weight), QUANTIZATION_BATCH_ROWS)))
    return integers, scales
