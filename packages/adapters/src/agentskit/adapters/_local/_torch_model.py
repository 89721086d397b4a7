"""Runs any architecture that transformers implements, on a GPU if there is one."""

from pathlib import Path
from typing import Any

import torch
import transformers

from ._files import create_missing_weight_error


def find_gpu() -> str | None:
    """The name of an available GPU device."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


class TorchModel:
    """The model in `model_directory`, with its weights unquantized."""

    def __init__(self, model_directory: Path) -> None:
        gpu = find_gpu()
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            model_directory,
            dtype="auto" if gpu else _select_cpu_dtype(),
            use_safetensors=True,
            output_loading_info=True,
            local_files_only=True,
            trust_remote_code=False,
        )
        if missing := sorted(report["missing_keys"]):  # transformers fills them in at random.
            raise create_missing_weight_error(model_directory, missing[0])
        self._model = model.to(gpu or "cpu")

    def create_cache(self) -> TorchCache:
        """An empty key-value cache."""
        return TorchCache(self._model)


class TorchCache:
    """A `KeyValueCache` on transformers' `DynamicCache`."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._length = 0
        self._cache = transformers.DynamicCache(config=model.config)
        self.can_truncate = self._cache.is_croppable and not any(self._cache.is_sliding)

    def truncate(self, length: int) -> None:
        """Keep the first `length` tokens."""
        if length == 0:
            self._cache = transformers.DynamicCache(config=self._model.config)
        elif length < self._length:
            self._cache.crop(length - self._length)
        self._length = length

    def extend(self, tokens: list[int]) -> Any:
        """Append `tokens`, and return the logits of the next token."""
        with torch.inference_mode():
            batch = torch.tensor([tokens], device=self._model.device)
            output = self._model(batch, cache=self._cache, use_cache=True, logits_to_keep=1)
        self._length += len(tokens)
        return output.logits[0, -1].to("cpu", torch.float32, copy=True).numpy()


def _select_cpu_dtype() -> Any:
    # bfloat16 is three times as fast where the processor has it, and slower where it is emulated.
    features = torch.cpu.get_capabilities()
    is_native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if is_native else torch.float32
