"""The folder that file tools are confined to, and what they withhold inside it."""

import os
import re
from pathlib import Path

from agentskit.core import ToolError

# Matched against a whole path from the root, so that a secret folder hides all that is in it.
_SECRET_PATH = re.compile(
    r"""(?:^|/)(?:
        \.env(?:rc|[._~-](?!(?:example|sample|template|dist)$)[^/]*)? | [^/]+\.env(?=$)
      | \.(?:git|ssh|gnupg|aws|azure|kube|netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)
      | _netrc | \.docker/config\.json | \.config/(?:gcloud|gh)
      | id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)? | credentials\.json | secrets\.(?:json|toml|ya?ml)
      | [^/]+\.(?:key|p12|pfx|ppk|jks|keystore|kdbx|tfstate)(?=$)
    )(?:$|/)""",
    re.IGNORECASE | re.VERBOSE,
)
# A header with key material after it, perhaps inside a JSON string. Code may name the header alone.
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])++(?:[\w-]+: .{0,200}\n\s*+){0,9}"
    r"[A-Za-z0-9+/]{40}"
)


def is_secret(relative: str) -> bool:
    """Whether a path, written with slashes, is one where credentials are usually kept."""
    return _SECRET_PATH.search(relative) is not None


def holds_private_key(text: str) -> bool:
    """Whether a file holds a private key, whatever its name."""
    return _PRIVATE_KEY.search(text) is not None


def withheld(path: str) -> ToolError:
    """The refusal of a secret file."""
    return ToolError(f"{path} may hold secrets, so it is withheld.")


class Root:
    """Turns the model's paths into real ones."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()

    @property
    def folder(self) -> Path:
        """The root's real path."""
        if not self._folder.is_dir():
            raise ToolError(f"The tools' root folder, {self._folder}, does not exist.")
        return self._folder.resolve()

    def resolve(self, path: str) -> Path:
        """The real path, after symlinks. It is refused if it is outside the root or secret."""
        folder = self.folder
        try:
            real = Path(os.path.realpath(folder / path))
        except ValueError:
            raise ToolError(f"{path!r} is not a valid path.") from None
        if not real.is_relative_to(folder):
            raise ToolError(f"{path} is outside the folder. Use a relative path, like notes.txt.")
        # The name counts as well as the target: .env is often a link to a harmless-looking file.
        given = os.path.relpath(folder / path, folder).replace(os.sep, "/")
        if is_secret(real.relative_to(folder).as_posix()) or is_secret(given):
            raise withheld(path)
        return real
