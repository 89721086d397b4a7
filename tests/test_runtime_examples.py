"""The runtime's examples, each as its own process, against a scripted server."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from support.provider import Provider, calls, error

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(name, *arguments, provider, cwd, stdin=""):
    env = os.environ | {"AGENTSKIT_MODEL": "openai-chat:test", "OPENAI_BASE_URL": provider.url}
    command = [sys.executable, EXAMPLES / name, *arguments]
    process = subprocess.run(command, cwd=cwd, env=env, input=stdin, capture_output=True, text=True)
    return process.stdout + process.stderr


def list_texts(provider, request_index):
    return [message["content"] for message in provider.requests[request_index].json["messages"]]


def test_a_large_refund_is_paid_once_through_an_approval_and_a_failure(tmp_path):
    replies = [
        calls("block_card"),
        calls("refund_payment", payment_id=6),
        calls("refund_payment", payment_id=7),
        error(401, "Expired"),
        '{"reply": "Refunded.", "risk": 8}',
    ]
    with Provider(replies) as provider:
        run_command = partial(run_example, "bank_support.py", provider=provider, cwd=tmp_path)
        blocked, refunded, paused = run_command("ask", "My card was stolen.").splitlines()
        assert blocked == "Blocking the card of customer-12"
        assert refunded.startswith("Refunding 450 cents")
        run_id = paused.split()[0]
        assert paused == f"{run_id} waits for approval: refund_payment {{'payment_id': 7}}"
        assert run_command("pending") == f"{paused}\n"
        approved = run_command("approve", run_id)
        assert (approved.count("Refunding 2500 cents"), f"resume {run_id}" in approved) == (1, True)
        assert "not waiting" in run_command("approve", run_id)
        assert run_command("resume", run_id) == "Advice(reply='Refunded.', risk=8)\n"
    assert "talking to Ada" in list_texts(provider, -1)[0]


def test_a_flight_is_corrected_and_then_booked_with_the_travellers_seat(tmp_path):
    flight = {"number": "NB418", "origin": "LIS", "destination": "OSL", "day": "2027-03-05"}
    flight["euros"] = 142
    wrong_day = flight | {"number": "NB420", "day": "2027-03-06", "euros": 99}
    replies = [
        calls("delegate_extractor", task="List the flights."),
        calls("read_offers"),
        *(json.dumps({"value": value}) for value in ([flight, wrong_day], wrong_day, flight)),
        calls("ask_user", question="Which seat?"),
        calls("buy_ticket", flight_number="NB418", seat="14A"),
        "Booked.",
    ]
    with Provider(replies) as provider:
        arguments = "flight_booking.py", "LIS", "OSL", "2027-03-05"
        output = run_example(*arguments, provider=provider, cwd=tmp_path, stdin="Window\ny\n")
    assert (output.count("Buying NB418, seat 14A"), output.splitlines()[-1]) == (1, "Booked.")
    assert json.loads(list_texts(provider, 3)[-1]) == [flight, wrong_day]
    assert "NB420 does not match" in list_texts(provider, 4)[-1]
    assert list_texts(provider, 6)[-1] == "Window"


def test_a_specialist_keeps_the_conversation_across_a_restart_and_hands_it_back(tmp_path):
    replies = [calls("transfer_to_seats"), "Which seat?", calls("change_seat", seat="2B"), "Done."]
    replies += [calls("transfer_to_triage"), calls("transfer_to_faq")]
    replies += [calls("get_policy", topic="wifi"), "It is free."]
    with Provider(replies) as provider:
        chat = partial(run_example, "customer_service.py", provider=provider, cwd=tmp_path)
        assert chat(stdin="Change my seat\n") == "seats: Which seat?\n"
        assert chat(stdin="2B\nIs there Wi-Fi?\n") == "seats: Done.\nfaq: It is free.\n"
    assert list_texts(provider, 3)[-1] == "Booking LK4D9A now has seat 2B."


def test_the_supervisor_gets_its_specialists_work(tmp_path):
    replies = [calls("delegate_writer", task="Draft it"), "A draft.", "The final text."]
    with Provider(replies) as provider:
        output = run_example("supervisor.py", "Go", provider=provider, cwd=tmp_path)
    assert (output, list_texts(provider, 2)[-1]) == ("The final text.\n", "A draft.")
