"""Each user hook across a pause: in a new process, on a new Temporal worker, and replayed."""

import asyncio
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.temporal import Temporal
from agentskit.testing import Cassette, crash_test, export_run, replay
from support.agents import results
from support.bank_app import TASK, Customer, Receipt, create_agent, resume_with_edits
from support.temporal import TemporalServer

RECEIPT = Receipt(cents=305, note="PAID IN TWO PARTS")


async def run_in_two_processes(directory, effects):
    path = directory / "journal.db"
    async with SQLiteJournal(path) as journal:
        paused = await create_agent(effects, journal).run(
            TASK, run_id="run", context=Customer("Ada")
        )
    code = "import asyncio, sys, support.bank_app as app; asyncio.run(app.main(sys.argv[1]))"
    output = subprocess.check_output([sys.executable, "-c", code, path], cwd=Path(__file__).parent)
    outcome, later_effects = pickle.loads(output)
    effects += later_effects
    return paused, outcome


async def run_on_temporal(directory, effects):
    with TemporalServer() as server:
        temporal = Temporal(server.address, identify=lambda user: user.name, context_for=Customer)
        runtime = temporal.runtime(create_agent([]))
        options = {"sticky_queue_schedule_to_start_timeout": timedelta(seconds=1)}
        async with temporal.worker(create_agent(effects), **options):
            paused = await runtime.run(TASK, run_id="run", context=Customer("Ada"))
        async with temporal.worker(create_agent(effects), **options):
            return paused, await resume_with_edits(runtime)


@pytest.fixture(scope="module", params=[run_in_two_processes, run_on_temporal])
def run(request, tmp_path_factory):
    effects = []
    paused, outcome = asyncio.run(request.param(tmp_path_factory.mktemp("hooks"), effects))
    texts = [result.text for result in results(outcome["result"].messages)]
    return SimpleNamespace(paused=paused, effects=effects, texts=texts, **outcome)


def test_system_prompt_is_computed_once_and_the_model_always_gets_it(run):
    assert (run.result.status, run.effects.count("prompt")) == ("completed", 1)


def test_only_the_call_that_the_predicate_selects_waits(run):
    assert [call.arguments for call in run.paused.pending] == [{"cents": 500}]
    assert run.texts[2] == "Ada: Tipped."


def test_edited_arguments_are_validated_and_guarded_again(run):
    invalid, blocked = run.errors
    assert "valid integer" in invalid
    assert "Over the cap." in blocked
    assert run.effects == ["prompt", 5, 300]
    assert run.texts[1].endswith('[The approver changed the arguments to {"cents": 300}]')


def test_tools_middleware_and_result_guards_get_the_context(run):
    assert run.texts[0] == "Ada: Paid 5 to Ada, [ssn]."
    assert run.texts[1].startswith("Ada: Paid 300 to Ada, [ssn].")


def test_result_guard_sees_a_delegates_answer(run):
    assert run.texts[4] == "It is [ssn]."


def test_input_guard_rewrites_a_text_attachment(run):
    assert run.result.messages[0].parts[1].data == b"ssn\n[ssn]"


def test_json_string_argument_is_decoded_and_dataframe_is_returned(run):
    assert run.texts[3] == 'Ada: [{"id": 1}, {"id": 2}]'


def test_union_and_validator_errors_go_back_to_the_model(run):
    union_error, validator_error = [m.text for m in run.result.messages[1:] if m.role == "user"]
    assert "Receipt.cents" in union_error
    assert "Ada was paid less." in validator_error


def test_validators_replacement_is_the_stored_output(run):
    assert run.result.output == run.restored.output == RECEIPT


def test_partial_outputs_end_with_the_output(run):
    assert run.partials[-1] == RECEIPT
    assert Receipt(cents=305, note="Paid in two parts") in run.partials


async def test_exported_run_replays_without_effects(tmp_path):
    agent, effects = create_agent([], InMemoryJournal()), []
    await agent.run(TASK, run_id="run", context=Customer("Ada"))
    original = (await resume_with_edits(agent))["result"]
    _, path = await export_run(agent.journal, "run", agent="app:agent", folder=tmp_path)
    result = await replay(create_agent(effects), path, context=Customer("Ada"))
    assert (result.output, effects) == (RECEIPT, ["prompt"])
    assert results(result.messages) == results(original.messages)


async def test_cassette_replays_without_effects(tmp_path):
    for is_recording, expected in (True, ["prompt", 5, 300]), (False, ["prompt"]):
        effects = []
        with Cassette(tmp_path / "run.yaml", record=is_recording) as cassette:
            agent = cassette.use(create_agent(effects, InMemoryJournal()))
            await agent.run(TASK, run_id="run", context=Customer("Ada"))
            edit = {"approve": ["call_1_2"], "arguments": {"call_1_2": {"cents": 300}}}
            assert (await agent.resume("run", context=Customer("Ada"), **edit)).output == RECEIPT
        assert effects == expected


async def test_no_crash_repeats_a_payment():
    effects = []
    report = await crash_test(
        lambda: create_agent(effects),
        TASK,
        effects=lambda: sorted(effect for effect in effects if effect != "prompt"),
        reset=effects.clear,
        context=Customer("Ada"),
        approve=True,
    )
    assert report, report
