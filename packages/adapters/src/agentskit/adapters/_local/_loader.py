"""Loads a model's tokenizer and settings, and selects the backend that runs its weights."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentskit.core import BadRequestError

if TYPE_CHECKING:
    from ._engine import Engine, Model

_loading = threading.Lock()  # transformers changes global settings while it loads.


def load_engine(model_directory: Path, cancelled: threading.Event) -> Engine:
    """Load the model without running any of its code. Setting `cancelled` aborts an export."""
    options = {"local_files_only": True, "trust_remote_code": False}
    with _loading, _import_transformers_silently() as transformers:
        from ._engine import Engine

        config = transformers.AutoConfig.from_pretrained(model_directory, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory, **options)
        if not tokenizer.chat_template:
            raise BadRequestError(
                "This model has no chat template. Choose one made for chat: their names "
                "often end in -Instruct."
            )
        if (model_directory / "generation_config.json").is_file():
            generation_config = transformers.GenerationConfig.from_pretrained(model_directory)
        else:
            generation_config = transformers.GenerationConfig.from_model_config(config)
        model = _load_model(model_directory, config, cancelled)
    return Engine(model, tokenizer, config.get_text_config(), generation_config)


def _load_model(model_directory: Path, config: Any, cancelled: threading.Event) -> Model:
    from ._onnx_model import OnnxModel, is_supported

    can_use_onnx = find_spec("onnxruntime") and find_spec("onnx") and is_supported(config)
    if find_spec("torch"):
        from ._torch_model import TorchModel, find_gpu

        if find_gpu() or not can_use_onnx:
            return TorchModel(model_directory)
    if not can_use_onnx:
        raise BadRequestError(
            f"This {config.model_type} model needs PyTorch, which is in the `torch` extra. In a "
            "clone, use `uv run --extra torch ...` or "
            '`pip install ./packages/core "./packages/adapters[torch]"`.'
        )
    return OnnxModel(model_directory, config, cancelled)


@contextmanager
def _import_transformers_silently() -> Iterator[Any]:
    """Provide transformers without its progress bars and warnings, then restore its settings."""
    logger = logging.getLogger("transformers")
    was_disabled, logger.disabled = logger.disabled, True  # The import warns if torch is absent.
    try:
        import transformers
    finally:
        logger.disabled = was_disabled
    settings = transformers.utils.logging
    hook = settings.set_tqdm_hook(
        lambda create, args, options: create(*args, **{**options, "disable": True})
    )
    level = settings.get_verbosity()
    settings.set_verbosity_error()
    try:
        yield transformers
    finally:
        settings.set_verbosity(level)
        settings.set_tqdm_hook(hook)
