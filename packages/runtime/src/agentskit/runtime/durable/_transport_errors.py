"""Recognising the errors after which a remote service may still have applied a request."""

_BUILTIN_TYPES = (TimeoutError, ConnectionResetError, ConnectionAbortedError, BrokenPipeError)

# Those of httpx, requests and aiohttp that need not have a built-in one as their cause.
_CLIENT_TYPE_NAMES = {
    "ChunkedEncodingError",
    "ClientPayloadError",
    "ReadError",
    "ReadTimeout",
    "RemoteProtocolError",
    "ServerDisconnectedError",
}

# A proxy sends these when it has lost the service's response.
_GATEWAY_STATUS_CODES = (502, 504)


def is_response_lost(error: BaseException) -> bool:
    """Whether `error`, or one that led to it, is a timeout, broken connection or gateway error."""
    seen_ids: set[int] = set()
    errors: list[BaseException | None] = [error]
    while errors:
        if (cause := errors.pop()) is None or id(cause) in seen_ids:
            continue
        if (
            isinstance(cause, _BUILTIN_TYPES)
            or type(cause).__name__ in _CLIENT_TYPE_NAMES
            or _is_gateway_error(cause)
        ):
            return True
        seen_ids.add(id(cause))
        errors.append(cause.__cause__ or cause.__context__)
        if isinstance(cause, BaseExceptionGroup):
            errors += cause.exceptions
    return False


def _is_gateway_error(error: BaseException) -> bool:
    """httpx and requests put the status on `error.response`; aiohttp and urllib on `error`."""
    return any(
        getattr(holder, name, None) in _GATEWAY_STATUS_CODES
        for holder in (error, getattr(error, "response", None))
        for name in ("status_code", "status")
    )
