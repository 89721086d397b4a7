"""Finds a model on disk, or downloads the files that running it takes."""

import json
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from agentskit.core import (
    AuthenticationError,
    BadRequestError,
    NetworkError,
    ProviderError,
)

from .._hub import limit_hub_timeouts

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    INDEX,
)


class Abandoned(Exception):
    """No one waits for the download or the export any more."""


def model_folder(name: str, path: Path, left: threading.Event) -> Path:
    """The folder that holds the model: `path` if it exists, or else the hub's cached copy.

    A whole copy is used without asking the hub. Setting `left` ends a download with `Abandoned`.
    """
    if path.is_dir():
        if not _is_whole(path):
            raise BadRequestError(
                f"The folder {name} holds no model: it needs config.json, a tokenizer and "
                "safetensors weights."
            )
        return path

    from huggingface_hub import constants, try_to_load_from_cache

    # The library has no switch for one call, and reports by default.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        return _download_unless_left(name, left)
    except Abandoned:
        raise
    except Exception as error:
        raise _explained(name, error) from error


def _is_whole(folder: Path) -> bool:
    names = ["config.json", "tokenizer_config.json", *list_weight_files(folder)]
    return all((folder / name).is_file() for name in names)


def list_weight_files(model_directory: Path) -> list[str]:
    """The names of the model's safetensors files."""
    if not (model_directory / INDEX).is_file():
        return [WEIGHTS]
    return sorted(set(json.loads((model_directory / INDEX).read_bytes())["weight_map"].values()))


def create_missing_weight_error(model_directory: Path, name: str) -> BadRequestError:
    """The error for a tensor that the architecture needs and no weight file contains."""
    return BadRequestError(f"The weights in {model_directory} are incomplete: {name} is missing.")


def _download_unless_left(name: str, left: threading.Event) -> Path:
    outcome: Future[Path] = Future()

    def download() -> None:
        try:
            outcome.set_result(_download(name, left))
        except Exception as error:
            outcome.set_exception(error)

    # A daemon, so that a stalled connection cannot keep the process from exiting.
    threading.Thread(target=download, name="agentskit-download", daemon=True).start()
    while not wait([outcome], 0.1).done:
        if left.is_set():
            wait([outcome], 1)  # Time to delete the partial file.
            raise Abandoned
    return outcome.result()


def create_progress_bar_class(label: str, cancelled: threading.Event) -> Any:
    """A tqdm class that is hidden below 20 MB, and raises `Abandoned` once `cancelled` is set."""
    from huggingface_hub.utils import tqdm

    class ProgressBar(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            is_small = (options.get("total") or 0) < 20_000_000
            super().__init__(**{**options, "desc": label, "disable": is_small, "mininterval": 0.5})

        def update(self, n: float | None = 1) -> None:
            if cancelled.is_set():
                raise Abandoned
            super().update(n)

    return ProgressBar


def _download(name: str, left: threading.Event) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    bar_class = create_progress_bar_class(f"Downloading {name.rpartition('/')[2]}", left)

    def fetch(file: str) -> Path:
        return Path(hf_hub_download(name, file, tqdm_class=bar_class))

    limit_hub_timeouts()
    offered = set(list_repo_files(name))
    if "config.json" not in offered or not offered & {WEIGHTS, INDEX}:
        raise BadRequestError(
            f"{name} has no safetensors weights for transformers. For GGUF files, use Ollama."
        )
    folder = [fetch(file) for file in SMALL_FILES if file in offered][0].parent  # noqa: RUF015
    # The weights come last, so that having them means having everything.
    for file in list_weight_files(folder):
        fetch(file)
    return folder


def _explained(name: str, error: Exception) -> ProviderError:
    from huggingface_hub import errors

    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, ProviderError):
        return error
    if isinstance(error, errors.GatedRepoError):
        return AuthenticationError(
            f"{name} is gated. Accept its terms on Hugging Face, then set HF_TOKEN.", status
        )
    if isinstance(error, errors.HFValidationError) or status in {401, 403, 404}:
        return BadRequestError(
            f"{name!r} is neither a folder nor a model that Hugging Face will serve. Check the "
            "name, which looks like owner/model; a private model needs HF_TOKEN.",
            status,
        )
    cause = str(error).strip().partition("\n")[0]
    return NetworkError(f"{name} could not be downloaded: {cause}", status)
