"""Every error that AgentsKit raises on purpose. `LimitExceeded` stands beside its `RunResult`.

AgentsKitError
├── ConfigError           fix the program or its settings
├── ProviderError         a model or embedder failed; see `retryable`
│   ├── AuthenticationError, QuotaError, BadRequestError, ContextOverflowError
│   └── RateLimitError, ServerError, NetworkError
├── ToolError             an expected failure, shown to the model
│   └── OutcomeUnknown
├── StorageError          a store is unreachable, full, damaged or too new
├── ConflictError         someone else got there first
└── LimitExceeded         a run reached a limit
"""


class AgentsKitError(Exception):
    """The base of our errors. One that ends a run carries that run's id."""

    run_id: str | None = None


class ConfigError(AgentsKitError):
    """Something was set up or called wrongly. The message says what to change."""


class ToolError(AgentsKitError):
    """Raise this in a tool for a failure that the model should read and act on."""


class OutcomeUnknown(ToolError):
    """Raise this in a tool whose effect may or may not have happened.

    A journaled run pauses as "outcome unknown", unless the tool is `retry_safe`. Otherwise the
    model reads the message.
    """


class StorageError(AgentsKitError):
    """A store could not be read or written. Nothing that it had acknowledged is lost."""


class ConflictError(AgentsKitError):
    """Another writer changed the session or holds the run, or the request is stale."""


class ProviderError(AgentsKitError):
    """A provider failed. The message includes the provider's own words, and never a key.

    `status` is the HTTP status and `retry_after` the wait in seconds that the provider asked
    for, where known. `retryable` says whether sending the same request again can help.
    """

    retryable = False

    def __init__(
        self, message: str, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class AuthenticationError(ProviderError):
    """The key is missing, wrong, or not allowed to do this."""


class QuotaError(ProviderError):
    """The account's credit or quota is spent, so waiting a moment will not help."""


class BadRequestError(ProviderError):
    """The provider refused the request itself, for instance for an unknown model."""


class ContextOverflowError(ProviderError):
    """The request does not fit the model's context window."""


class RateLimitError(ProviderError):
    """Too many requests or tokens for now."""

    retryable = True


class ServerError(ProviderError):
    """The provider is overloaded, broke down, or sent something unreadable."""

    retryable = True


class NetworkError(ProviderError):
    """The provider could not be reached, stalled, or hung up early."""

    retryable = True
