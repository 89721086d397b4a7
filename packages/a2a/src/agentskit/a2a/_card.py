"""The agent card of a served runtime."""

from collections.abc import Mapping
from typing import Any

from a2a import types
from a2a.utils.constants import PROTOCOL_VERSION_CURRENT, TransportProtocol
from google.protobuf.json_format import ParseDict, ParseError

from agentskit.core import ConfigError

from ._extensions import DEDUPLICATION_URI, PENDING_CALLS_URI
from ._parts import JSON_MEDIA_TYPE

JSONRPC_PATH, REST_PATH = "/a2a", "/a2a/rest"
_INPUT_MODES = [
    "text/plain",
    "text/markdown",
    "text/csv",
    JSON_MEDIA_TYPE,
    "application/pdf",
    *(f"image/{subtype}" for subtype in ("png", "jpeg", "gif", "webp")),
]


def create_card(
    runtime: object, overrides: Mapping[str, Any], *, is_durable: bool, has_auth: bool
) -> types.AgentCard:
    """The card, without its interfaces. It reveals neither instructions nor tools."""
    name = overrides.get("name") or getattr(runtime, "name", "agent")
    description = overrides.get("description") or getattr(runtime, "description", "") or name
    uris = [PENDING_CALLS_URI, DEDUPLICATION_URI] if is_durable else [PENDING_CALLS_URI]
    fields: dict[str, Any] = {
        "name": name,
        "description": description,
        "version": "1.0.0",
        "capabilities": {"streaming": True, "extensions": [{"uri": uri} for uri in uris]},
        "defaultInputModes": _INPUT_MODES,
        "defaultOutputModes": ["text/plain", JSON_MEDIA_TYPE],
        "skills": [{"id": name, "name": name, "description": description, "tags": [name]}],
    }
    if has_auth:
        fields["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        fields["securityRequirements"] = [{"schemes": {"bearer": {}}}]
    try:
        return ParseDict(fields | dict(overrides), types.AgentCard())
    except ParseError as error:
        raise ConfigError(f"card= is not part of a valid agent card: {error}") from None


def add_interfaces(card: types.AgentCard, base_url: str) -> types.AgentCard:
    """A copy of `card` that names the endpoints under `base_url`."""
    copy = types.AgentCard()
    copy.CopyFrom(card)
    paths = {TransportProtocol.JSONRPC: JSONRPC_PATH, TransportProtocol.HTTP_JSON: REST_PATH}
    for binding, path in paths.items():
        copy.supported_interfaces.add(
            url=base_url.rstrip("/") + path,
            protocol_binding=binding.value,
            protocol_version=PROTOCOL_VERSION_CURRENT,
        )
    return copy
