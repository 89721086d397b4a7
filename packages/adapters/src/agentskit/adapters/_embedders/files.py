"""The files of a local model, in a folder or on Hugging Face."""

import json
from pathlib import Path
from typing import Any

from agentskit.core import ConfigError, NetworkError

from .._hub import limit_hub_timeouts

# Models whose ONNX weights are taken from the export that transformers.js also uses. A fixed
# commit keeps the vectors the same for as long as an index lives. The 8-bit weights take a quarter
# of the download and about 60% of the CPU time, and rank as well (docs/benchmarks.md).
_EXPORTS = {
    "sentence-transformers/all-MiniLM-L6-v2": (
        "Xenova/all-MiniLM-L6-v2",
        "751bff37182d3f1213fa05d7196b954e230abad9",
        "onnx/model_quantized.onnx",
    ),
}


class ModelFiles:
    """Finds a model's files, and uses the network only for one that it has never looked for."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = Path(name).expanduser()
        self._folder = folder if folder.is_dir() else None

    def weights(self) -> Path:
        """The ONNX file."""
        repository, commit, file = _EXPORTS.get(self.name, (self.name, None, "onnx/model.onnx"))
        path = self._find(file, repository, commit) or self._find("model.onnx")
        if path is None:
            raise self._lacks(file)
        if not self._folder and path.stat().st_size < 2**22:
            self._find("onnx/model.onnx_data")  # A large model keeps its numbers beside its graph.
        return path

    def tokenizer(self) -> Path:
        """The tokenizer's file."""
        if path := self._find("tokenizer.json"):
            return path
        raise self._lacks("tokenizer.json")

    def settings(self, file: str) -> Any:
        """The content of a JSON file, or an empty mapping if the model has none."""
        path = self._find(file)
        return json.loads(path.read_bytes()) if path else {}

    def _find(self, file: str, repository: str = "", commit: str | None = None) -> Path | None:
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        repository = repository or self.name
        try:
            cached = try_to_load_from_cache(repository, file, revision=commit)
            if cached is not None:  # Anything but a path says that the file is known to be absent.
                return Path(cached) if isinstance(cached, str) else None
            limit_hub_timeouts()
            return Path(hf_hub_download(repository, file, revision=commit))
        except errors.RemoteEntryNotFoundError:
            return None
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            raise ConfigError(
                f"{self.name!r} is neither a folder nor a model that can be read on Hugging Face."
            ) from error
        except (OSError, errors.HfHubHTTPError) as error:
            raise NetworkError(
                f"Could not download {file} of {repository} from Hugging Face. Check the name and "
                'the network, or give a folder that holds the model, as "local:PATH".'
            ) from error

    def _lacks(self, file: str) -> ConfigError:
        return ConfigError(f"{self.name} has no {file}. Choose a model that is exported to ONNX.")
