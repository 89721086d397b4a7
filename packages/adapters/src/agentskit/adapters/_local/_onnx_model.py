"""Runs a Llama model on the CPU with ONNX Runtime, from an 8-bit export that is cached on disk."""

import hashlib
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy
from huggingface_hub import constants
from huggingface_hub.utils import WeakFileLock

from .._onnx import create_session
from ._files import list_weight_files

EXPORT_VERSION = 1  # Increment it when `_onnx_export` writes a different graph.


def is_supported(config: Any) -> bool:
    """Whether `_onnx_export` implements everything that the transformers `config` specifies."""
    return bool(
        config.model_type == "llama"
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] == "default"
        and config.head_dim % 16 == 0  # GroupQueryAttention requires it for rotary embeddings.
        and not (config.attention_bias or config.mlp_bias)
        and not hasattr(config, "quantization_config")
    )


class OnnxModel:
    """The model in `model_directory`. Setting `cancelled` aborts its export with `Abandoned`."""

    def __init__(self, model_directory: Path, config: Any, cancelled: threading.Event) -> None:
        self._config = config
        cache_directory = Path(constants.HF_ASSETS_CACHE, "agentskit")
        with suppress(OSError):
            cache_directory.mkdir(parents=True, exist_ok=True)
        export_directory = cache_directory / _hash_value(str(model_directory.resolve()))
        graph_name = f"{_compute_fingerprint(model_directory)}.onnx"
        if not (export_directory / graph_name).is_file():
            from ._onnx_export import export_model

            if not os.access(cache_directory, os.W_OK):
                self._temporary_directory = TemporaryDirectory(ignore_cleanup_errors=True)
                export_directory = Path(self._temporary_directory.name, "export")
            with WeakFileLock(export_directory.with_suffix(".lock")):
                if not (export_directory / graph_name).is_file():
                    # It holds an interrupted export, or that of the model's previous files.
                    shutil.rmtree(export_directory, ignore_errors=True)
                    export_directory.mkdir(exist_ok=True)
                    export_model(model_directory, config, export_directory / graph_name, cancelled)
        self._session = create_session(export_directory / graph_name)

    def create_cache(self) -> OnnxCache:
        """An empty key-value cache."""
        return OnnxCache(self._session, self._config)


class OnnxCache:
    """Key and value buffers that the graph updates in place."""

    can_truncate = True

    def __init__(self, session: Any, config: Any) -> None:
        self._session = session
        self._length = 0
        self._max_length = config.max_position_embeddings
        self._buffers = {
            f"{kind}_{layer}": numpy.zeros((1, config.num_key_value_heads, 0, config.head_dim), "f")
            for layer in range(config.num_hidden_layers)
            for kind in ("keys", "values")
        }

    def truncate(self, length: int) -> None:
        """Keep the first `length` tokens."""
        self._length = length

    def extend(self, tokens: list[int]) -> Any:
        """Append `tokens`, and return the logits of the next token."""
        length = self._length + len(tokens)
        binding = self._session.io_binding()
        binding.bind_cpu_input("tokens", numpy.array([tokens], "int64"))
        binding.bind_cpu_input("last_index", numpy.array([length - 1], "int32"))
        binding.bind_output("logits")
        for name, buffer in self._buffers.items():
            if buffer.shape[2] < length:
                growth = max(length, min(2 * length, self._max_length)) - buffer.shape[2]
                padding = [(0, 0), (0, 0), (0, growth), (0, 0)]
                buffer = self._buffers[name] = numpy.pad(buffer, padding)
            location = ("cpu", 0, buffer.dtype, buffer.shape, buffer.ctypes.data)
            binding.bind_input(f"past_{name}", *location)
            binding.bind_output(f"present_{name}", *location)
        self._session.run_with_iobinding(binding)
        self._length = length
        return binding.get_outputs()[0].numpy()[0, 0].copy()


def _compute_fingerprint(model_directory: Path) -> str:
    """A value that changes whenever the model's files need a new export."""
    names = ["config.json", *list_weight_files(model_directory)]
    stats = [(model_directory / name).stat() for name in names]
    return _hash_value([EXPORT_VERSION, *((stat.st_size, stat.st_mtime_ns) for stat in stats)])


def _hash_value(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
