"""The server's request handlers."""

import itertools
import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from agentskit.core import ConfigError, Tool, ToolCall, ToolError

from .caller import current_caller
from .client_input import ClientInput, InputPending
from .host import ClientRequest, Host
from .served_content import (
    ServedResource,
    complete_argument,
    create_content_tool,
    create_prompt_entry,
    create_prompt_result,
    create_resource_result,
)
from .served_tools import ServedTool
from .server_auth import get_caller
from .subscriptions import ResourceSubscriptions

REQUEST_STATE_TTL_SECONDS = 86_400

type Request = ServerRequestContext[Any]


class Handlers:
    """Serves tools, resources and prompts through one `Host`."""

    def __init__(
        self,
        host: Host,
        context: Any,
        tools: Sequence[Tool],
        annotations: Mapping[str, Mapping[str, Any]],
        resources: Mapping[str, Callable[..., Any]],
        prompts: Sequence[Callable[..., Any]],
    ) -> None:
        self._host, self._context = host, context
        self._tools = {
            name: ServedTool(tool, annotations.get(name, {}))
            for name, tool in _index_by_name(tools, "tools").items()
        }
        for name in annotations.keys() - self._tools.keys():
            raise ConfigError(f"annotations= names {name!r}; the tools are {list(self._tools)}.")
        self._resources = {uri: ServedResource(uri, item) for uri, item in resources.items()}
        self._prompts = _index_by_name(map(create_content_tool, prompts), "prompts")
        self.subscriptions = ResourceSubscriptions()

    def create_server(
        self, name: str, version: str, instructions: str | None, key: str | None
    ) -> Server[Any]:
        """The SDK's server, which declares only the capabilities that have content."""
        handlers: dict[str, Any] = {}
        if self._resources:
            handlers |= {
                "on_list_resources": self._list_resources,
                "on_list_resource_templates": self._list_resource_templates,
                "on_read_resource": self._read_resource,
                **self.subscriptions.get_handlers(),
            }
        if self._prompts:
            handlers |= {"on_list_prompts": self._list_prompts, "on_get_prompt": self._get_prompt}
        if handlers:
            handlers["on_completion"] = self._complete
        server = Server(
            name,
            version=version,
            instructions=instructions,
            lifespan=self._run_lifespan,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=self._get_input_schema,
            **handlers,
        )
        if key is None:
            security = RequestStateSecurity.ephemeral(ttl=REQUEST_STATE_TTL_SECONDS)
        else:
            security = RequestStateSecurity(keys=[key], ttl=REQUEST_STATE_TTL_SECONDS)
        server.middleware.append(RequestStateBoundary(security, default_audience=name))
        return server

    @asynccontextmanager
    async def _run_lifespan(self, _: object) -> AsyncIterator[None]:
        async with aclosing(self._host):
            yield

    def _get_input_schema(self, name: str) -> dict[str, Any] | None:
        return self._tools[name].entry.input_schema if name in self._tools else None

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[served.entry for served in self._tools.values()])

    async def _call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if (served := self._tools.get(params.name)) is None:
            message = f"There is no tool {params.name!r}. Use one of {list(self._tools)}."
            return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)
        value = await self._run_tool(served.tool, params.arguments or {}, request, params)
        if isinstance(value, types.InputRequiredResult):
            return value
        return served.create_result(ToolCall("", params.name, {}), value)

    async def _list_resources(self, *_: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(
            resources=[
                types.Resource(uri=uri, name=item.tool.name, description=item.tool.description)
                for uri, item in self._resources.items()
                if item.template is None
            ]
        )

    async def _list_resource_templates(self, *_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(
            resource_templates=[
                types.ResourceTemplate(
                    uri_template=uri, name=item.tool.name, description=item.tool.description
                )
                for uri, item in self._resources.items()
                if item.template
            ]
        )

    async def _read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        exact = self._resources.get(params.uri)
        for resource in [exact] if exact else self._resources.values():
            if (arguments := resource.match_uri(params.uri)) is not None:
                value = await self._run_tool(resource.tool, arguments, request, params)
                if isinstance(value, ToolError):
                    raise MCPError(types.INVALID_PARAMS, str(value), {"uri": params.uri})
                if isinstance(value, types.InputRequiredResult):
                    return value
                return create_resource_result(params.uri, value)
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})

    async def _list_prompts(self, *_: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[*map(create_prompt_entry, self._prompts.values())])

    async def _get_prompt(
        self, request: Request, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        if (tool := self._prompts.get(params.name)) is None:
            message = f"There is no prompt {params.name!r}. Use one of {list(self._prompts)}."
            raise MCPError(types.INVALID_PARAMS, message)
        value = await self._run_tool(tool, params.arguments or {}, request, params)
        if isinstance(value, ToolError):
            raise MCPError(types.INVALID_PARAMS, str(value))
        if isinstance(value, types.InputRequiredResult):
            return value
        return create_prompt_result(value)

    async def _complete(
        self, _: Request, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        if isinstance(params.ref, types.PromptReference):
            tool = self._prompts.get(params.ref.name)
        else:
            resource = self._resources.get(params.ref.uri)
            tool = resource.tool if resource else None
        if tool is None:
            raise MCPError(types.INVALID_PARAMS, "There is no such prompt or resource template.")
        return types.CompleteResult(completion=complete_argument(tool, params.argument))

    async def _run_tool(
        self,
        tool: Tool,
        arguments: Mapping[str, Any],
        request: Request,
        params: types.InputResponseRequestParams,
    ) -> Any:
        """The tool's value, its `ToolError`, or an `InputRequiredResult`."""
        step_numbers = itertools.count(1)

        async def report_progress(value: Any) -> None:
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            await request.session.report_progress(next(step_numbers), message=text)

        current_caller.set(caller := get_caller(request))
        client_input = ClientInput(request, params)
        context = caller.context if caller else self._context
        call = ToolCall(client_input.call_id, tool.name, arguments)
        value = None
        try:
            value = await self._host.call(
                tool, call, ClientRequest(context, client_input, report_progress)
            )
        except ToolError as error:
            value = error
        except InputPending, BaseExceptionGroup:  # The group is from a tool's own task group.
            if client_input.get_pending_result() is None:
                raise
        return client_input.get_pending_result() or value


def _index_by_name(tools: Iterable[Tool], kind: str) -> dict[str, Tool]:
    by_name: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in by_name:
            raise ConfigError(f"Two {kind} are named {tool.name!r}. Rename one.")
        if tool.function is None:
            raise ConfigError(f"The tool {tool.name!r} has no function, so it cannot be served.")
        by_name[tool.name] = tool
    return by_name
