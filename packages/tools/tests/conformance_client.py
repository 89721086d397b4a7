"""What our client does in each of the conformance suite's client scenarios."""

import time
from contextlib import suppress

import httpx2
import jwt
from mcp.client.oauth import (
    InMemoryOAuthStore,
    RegisteredClient,
    ServerSettings,
    client_credentials,
    jwt_bearer,
)

from agentskit.core import ToolContext, ToolError
from agentskit.tools import AddressGuard, MCPOAuth, mcp_tools


async def resolve_nothing(host):
    """Some scenarios name outside hosts, which must never be contacted."""
    return []


async def open_url(url):
    """A browser whose user consents at once."""

    async def require_loopback(request):
        assert request.url.host in ("localhost", "127.0.0.1"), request.url

    hooks = {"request": [require_loopback]}
    async with httpx2.AsyncClient(follow_redirects=True, event_hooks=hooks) as client:
        await client.get(url)


async def create_server_settings(scenario, url, context):
    if scenario == "auth/basic-cimd":  # Its authorization server omits RFC 9207's `iss`.
        return ServerSettings(allow_fixed_redirect_uri=True)
    if "client_id" not in context:
        return None
    async with httpx2.AsyncClient() as http:
        metadata_url = httpx2.URL(url).join("/.well-known/oauth-protected-resource/mcp")
        [issuer] = (await http.get(metadata_url)).json()["authorization_servers"]

    async def sign_assertion(audience):
        claims = {"iss": context["client_id"], "sub": context["client_id"], "aud": issuer}
        claims["exp"] = int(time.time()) + 60
        algorithm = context["signing_algorithm"]
        return jwt.encode(claims, jwt.Key.load(context["private_key_pem"], algorithm), algorithm)

    async def get_workload_token(_):
        return context["valid_jwt"]

    async def exchange_id_token(grant):
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": context["idp_id_token"],
            "client_id": context["idp_client_id"],
            "audience": grant.issuer,
            "resource": grant.resource,
        }
        async with httpx2.AsyncClient() as http:
            response = await http.post(context["idp_token_endpoint"], data=form)
        return response.json()["access_token"]

    client = RegisteredClient(
        issuer=issuer,
        client_id=context["client_id"],
        client_secret=context.get("client_secret"),
        assertion_provider=sign_assertion if "private_key_pem" in context else None,
    )
    grant = {
        "auth/client-credentials-basic": client_credentials,
        "auth/client-credentials-jwt": client_credentials,
        "auth/wif-jwt-bearer": jwt_bearer(get_workload_token),
        "auth/enterprise-managed-authorization": jwt_bearer(exchange_id_token),
    }.get(scenario)
    return ServerSettings(client=client, grant=grant, scopes=[] if grant else None)


def fill_required(schema):
    """Arbitrary valid values for the required properties of `schema`."""
    examples = {"string": "text", "number": 2, "integer": 2, "boolean": True}
    fields = schema.get("properties", {})
    return {
        name: examples.get(fields.get(name, {}).get("type"), {})
        for name in schema.get("required", ())
    }


async def run_scenario(scenario, url, context):
    """Connect, list the tools and call each one."""
    settings = await create_server_settings(scenario, url, context)
    auth = MCPOAuth(
        store=InMemoryOAuthStore(),
        server_settings={url: settings} if settings else None,
        client_metadata_url="https://conformance-test.local/client-metadata.json",
        guard=AddressGuard(resolver=resolve_nothing),
        open_url=open_url,
    )

    def answer_form(request, _):
        return fill_required(request["schema"])

    async with mcp_tools(url, auth=auth, on_elicit=answer_form, trusted=True) as listing:
        tools = {tool.name: tool for tool in listing}
        calls = [(call["name"], call["arguments"]) for call in context.get("toolCalls", ())]
        if scenario == "json-schema-2020-12-preservation":
            calls = [("json_schema_echo", {"schema": tools["json_schema_2020_12_tool"].schema})]
        for name, arguments in calls or [(n, fill_required(t.schema)) for n, t in tools.items()]:
            running = tools[name].function(arguments, ToolContext())
            with suppress(ToolError):  # The suite judges the requests, not the results.
                [value async for value in running] if hasattr(running, "asend") else await running
