"""A wrong callback or type is refused where it is given, with the expected form."""

from functools import partial, wraps

import pytest

from agentskit.core import ConfigError, Tool
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Guard
from agentskit.testing import ScriptedAdapter


class MiddlewareWithoutContext:
    async def wrap_tool_call(self, call, call_next): ...


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"system_prompt": lambda: ""}, r"system_prompt=.* of \(context\), but its .* \(\)"),
        ({"system_prompt": ["a", "b"]}, "system_prompt=.* not a list"),
        ({"output_validator": lambda output: None}, r"output_validator=.*\(output, context\)"),
        ({"on_confirm": lambda call, context: True}, r"on_confirm=.* of \(call\)"),
        ({"guards": [lambda text, context: None]}, r"Guard\(input=function\)"),
        ({"guards": Guard()}, "guards= must be a list"),
        ({"middleware": [MiddlewareWithoutContext()]}, r"\(call, context, call_next\)"),
        ({"output_type": [int, str]}, r"not a list. Write A \| B"),
        (
            {"tools": [Tool("pay", requires_confirmation=lambda call: True)]},
            r"'pay' must be a function of \(call, context\)",
        ),
    ],
)
def test_an_agent_refuses_an_option_of_the_wrong_form(options, expected):
    with pytest.raises(ConfigError, match=expected):
        Agent(ScriptedAdapter([]), **options)


def test_a_guard_refuses_a_function_without_the_context():
    with pytest.raises(ConfigError, match=r"Guard\(input=\) .*\(text, context\).*\(text\)"):
        Guard(input=lambda text: None)


async def test_partials_and_decorated_functions_are_accepted():
    def append_suffix(text: UndefinedName, context, suffix):  # noqa: F821
        return text + suffix

    decorated = wraps(append_suffix)(lambda *args: append_suffix(*args, "2"))
    guards = [Guard(input=partial(append_suffix, suffix="1")), Guard(input=decorated)]
    result = await Agent(ScriptedAdapter(["Done"]), guards=guards).run("a")
    assert result.messages[0].text == "a12"


@pytest.mark.parametrize("output_type", [int, float, int | bool])
@pytest.mark.parametrize("verdict", [True, False])
async def test_a_validators_verdict_does_not_replace_a_number(output_type, verdict):
    model = ScriptedAdapter(['{"value": 3}'])
    agent = Agent(model, output_type=output_type, output_validator=lambda *_: verdict)
    with pytest.raises(ConfigError, match="returned a bool"):
        await agent.run("Count")


async def test_every_method_checks_the_context_before_it_stores_anything():
    agent = Agent(ScriptedAdapter([]), context_type=int, journal=InMemoryJournal())
    for coroutine in (
        agent.run_batch(["a", "b"]),
        agent.submit_task("a", context="7"),
        agent.send_message("r", "a", context="7"),
    ):
        with pytest.raises(ConfigError, match="context_type=int"):
            await coroutine
    assert not await agent.journal.runs()
