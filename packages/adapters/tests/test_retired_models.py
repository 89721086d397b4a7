"""No default, guide, example or scaffold names a model that an installed SDK marks as retired."""

import re
from pathlib import Path
from typing import get_args

import openai.types.shared.chat_model
import pytest
from anthropic._data import DEPRECATED_MODELS
from anthropic.types import Model

from agentskit.adapters import providers

ROOT = Path(__file__).parents[3]
FILE_PATTERNS = [
    "README.md",
    "docs/**/*.md",
    "examples/**/*",
    "packages/*/README.md",
    "packages/*/src/**/*",
]
# The profile table describes retired models too, since some accounts can still call them.
EXCLUDED_FILES = {"rules.py"}
# Anthropic removes a retired model from its SDK. OpenAI lists it in a docstring.
CURRENT_CLAUDE_MODELS = set(get_args(get_args(Model)[0])) - set(DEPRECATED_MODELS)
OPENAI_SOURCE = Path(openai.types.shared.chat_model.__file__).read_text("utf-8")
RETIRED_OPENAI_MODELS = set(re.findall(r'"([\w.-]+)"', OPENAI_SOURCE.split("Deprecated values")[1]))


def find_retired_models(text):
    claude_models = re.findall(r"claude-(?:[a-z]+-)?\d[\w.-]*(?<![.-])", text)
    openai_models = re.findall(r"(?:\bgpt-|(?<=openai:)|(?<=openai-chat:))[\w.-]+(?<![.-])", text)
    return sorted(
        {name for name in claude_models if name.replace(".", "-") not in CURRENT_CLAUDE_MODELS}
        | RETIRED_OPENAI_MODELS.intersection(openai_models)
    )


def test_retired_models_are_detected():
    text = "Use anthropic:claude-sonnet-4-5, openai:o3 or gpt-4o. Not openai:gpt-5.5."
    assert find_retired_models(text) == ["claude-sonnet-4-5", "gpt-4o", "o3"]


@pytest.mark.parametrize("pattern", FILE_PATTERNS)
def test_published_files_name_no_retired_model(pattern):
    paths = [
        path
        for path in ROOT.glob(pattern)
        if path.is_file() and path.name not in EXCLUDED_FILES and "__pycache__" not in path.parts
    ]
    assert paths
    retired_models = {
        str(path.relative_to(ROOT)): names
        for path in paths
        if (names := find_retired_models(path.read_text("utf-8", errors="ignore")))
    }
    assert retired_models == {}


def test_default_models_are_not_retired():
    defaults = " ".join(f"{provider.name}:{provider.default_model}" for provider in providers())
    assert find_retired_models(defaults) == []
