"""From a provider and a model name to a `ModelProfile`."""

from collections.abc import Mapping
from typing import Any

from agentskit.core import ConfigError

from .profile import ModelProfile as ModelProfile
from .rules import RULES


def create_bridge_profile(context_window: int | None) -> ModelProfile:
    """The profile for a model behind another framework, which decides what files it accepts."""
    media_types = (*ModelProfile().media_types, "image/gif", "image/webp")
    return ModelProfile(
        context_window=context_window,
        media_types=(*media_types, "application/", "audio/", "video/", "text/"),
        file_urls=True,
    )


def resolve_profile(
    provider: str, model: str, overrides: Mapping[str, Any] | None = None
) -> ModelProfile:
    """The defaults, then every matching rule, then `overrides`."""
    name = _normalize_model_name(model)
    values: dict[str, Any] = {}
    for rule in RULES:
        if (not rule.providers or provider in rule.providers) and (
            not rule.models or any(_has_prefix(name, prefix) for prefix in rule.models)
        ):
            values |= rule.values
    if overrides is not None:
        values |= _validate_overrides(overrides)
    return ModelProfile(**values)


def _normalize_model_name(model: str) -> str:
    """`model` without the prefixes that gateways, Bedrock and fine-tuning add."""
    name = model.lower().rpartition("/")[2].removeprefix("ft:")
    if (index := name.find("claude-")) >= 0:
        return name[index:].replace(".", "-")
    return name


def _has_prefix(name: str, prefix: str) -> bool:
    """Whether `name` starts with `prefix`, and a version number at its end does not continue."""
    boundary = name[len(prefix) - 1 : len(prefix) + 1]
    return name.startswith(prefix) and not (len(boundary) == 2 and boundary.isdigit())


def _validate_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    import msgspec

    if not isinstance(overrides, Mapping):
        raise ConfigError('profile must be a mapping, such as {"context_window": 32768}.')
    field_types = ModelProfile.__annotations__
    values = {}
    for name, value in overrides.items():
        if name not in field_types:
            raise ConfigError(f"profile has no field {name!r}. Use {', '.join(field_types)}.")
        try:
            values[name] = msgspec.convert(value, field_types[name])
        except msgspec.ValidationError as error:
            raise ConfigError(f"profile[{name!r}] cannot be {value!r}: {error}.") from None
        if type(value) is int and value < 1:
            raise ConfigError(f"profile[{name!r}] must be positive, not {value}.")
    if invalid := [entry for entry in values.get("media_types", ()) if "/" not in entry]:
        raise ConfigError(f"profile['media_types'] has {invalid[0]!r}. Write it like 'image/png'.")
    return values
