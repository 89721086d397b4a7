"""From the name that a user typed to the names that a project needs."""

import keyword
import re
import sys
from typing import NamedTuple

from agentskit.core import ConfigError

# Longer names would push generated lines past the formatter's limit.
MAX_LENGTH = 36

_OUR_PACKAGES = """
    a2a adapters builder cli core eval flow memory observability rag runtime sandbox skills
    templates temporal testing tools tui web
"""
# Packages and modules that a generated project installs, and so cannot be called itself.
_INSTALLED = """
    agentskit aiohappyeyeballs aiohttp aiosignal annotated_types anyio attr attrs certifi
    charset_normalizer click colorama editables et_xmlfile filelock frozenlist genai_prices h11
    hatchling httpcore httpcore2 httptools httpx httpx2 idna iniconfig jinja2 jsonschema openpyxl
    jsonschema_rs jsonschema_specifications linkify_it linkify_it_py markdown_it markdown_it_py
    markupsafe
    mdit_py_plugins mdurl msgspec multidict packaging pathspec pip pkg_resources platformdirs
    pluggy propcache psutil py pydantic pydantic_core pygments pytest pyyaml referencing regex rich
    rpds rpds_py ruff setuptools starlette textual tomlkit trove_classifiers truststore
    typing_extensions typing_inspection uc_micro uc_micro_py uvicorn yaml yarl filetype pil pillow
"""
_LAYOUT = """
    activate build conftest dist evals python python3 sitecustomize src test test_adapter test_agent
    test_memory test_retriever test_skill test_tool tests usercustomize venv
"""


class Names(NamedTuple):
    """One name three ways, such as `acme-store`, `acme_store` and `AcmeStore`."""

    distribution: str
    module: str
    pascal: str


def names_for(name: str) -> Names:
    """The forms of `name`, or a `ConfigError` that says why a project cannot have it."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_. ]+[A-Za-z0-9]+)*", name):
        raise ConfigError(
            f"{name[:80]!r} cannot name a Python package. Start with a letter, and use ASCII "
            "letters and digits, with - or _ between words."
        )
    if len(name) > MAX_LENGTH:
        raise ConfigError(f"The name has {len(name)} characters. Use at most {MAX_LENGTH}.")
    words = re.split(r"[-_. ]+", name)
    distribution, module = "-".join(words).lower(), "_".join(words).lower()
    if owner := _owner_of(module):
        raise ConfigError(
            f"{module!r} is taken by {owner}. Choose another name, such as my-{distribution}."
        )
    return Names(distribution, module, "".join(word[0].upper() + word[1:] for word in words))


def _owner_of(module: str) -> str | None:
    if keyword.iskeyword(module) or module in sys.stdlib_module_names:
        return "Python itself"
    if module in [f"agentskit_{package}" for package in _OUR_PACKAGES.split()]:
        return "AgentsKit"
    if module in _INSTALLED.split():
        return "a package that the project installs"
    if module in _LAYOUT.split():
        return "a project's own folders and tools"
    return None
