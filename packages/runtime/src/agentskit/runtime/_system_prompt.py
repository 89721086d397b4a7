"""Dynamic system prompts, which are computed once for a run and recorded."""

from agentskit.core import ConfigError, OperationFinished

from ._blocking import call_sync_or_async
from ._resolved import ResolvedConfig
from .durable import OperationScope, RunLog, StepExecutor, operation

_STEP_KEY = "option/system_prompt"
_OVERRIDE_KEY = "option/system_prompt_override"  # The prompt came from the run's options.


@operation
async def create_system_prompt(scope: OperationScope[ResolvedConfig]) -> str:
    """Call the agent's `system_prompt`."""
    prompt = scope.target.agent.system_prompt
    text = await call_sync_or_async(prompt, scope.context) if callable(prompt) else prompt
    if not isinstance(text, str):
        raise ConfigError(
            f"The system_prompt function returned a {type(text).__name__}, not a str."
        )
    return text


async def resolve_system_prompt(executor: StepExecutor, config: ResolvedConfig) -> ResolvedConfig:
    """`config` with the run's prompt. Only `resume(system_prompt=)` replaces a recorded one."""
    key = config.get_step_key(_STEP_KEY)
    recorded = executor.log.results.get(key)
    if not recorded and not callable(config.agent.system_prompt):
        return config
    options = executor.scope.options if executor.scope and not executor.ancestors else {}
    is_override = "system_prompt" in options and key == _STEP_KEY
    if not recorded or is_override:
        prompt = await executor.run_operation(create_system_prompt)
        recorded = executor.record(key, OperationFinished(prompt), defer=True)
    if is_override and _OVERRIDE_KEY not in executor.log.results:
        executor.record(_OVERRIDE_KEY, OperationFinished(), defer=True)
    return config.with_system_prompt(recorded.value)


def is_agent_prompt(log: RunLog, key: str) -> bool:
    """Whether step `key` holds an agent's own prompt, which a fork computes again."""
    if key == _STEP_KEY:
        return _OVERRIDE_KEY not in log.results
    return key.startswith(f"{_STEP_KEY}/")
