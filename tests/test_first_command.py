"""What a newcomer tries first, on the full-size embedded model."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from agentskit.adapters import adapter_for
from agentskit.cli._agent import SYSTEM_PROMPT
from agentskit.core import LimitExceeded
from agentskit.runtime import Agent
from agentskit.tools import filesystem, tool

ROOT = Path(__file__).parent.parent
FIRST_TASK = "Read packages/core/pyproject.toml and tell me which Python version it requires"


def run(task, folder, piped=""):
    command = [Path(sys.executable).with_name("agentskit"), "run", task]
    ran = subprocess.run(command, cwd=folder, input=piped, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran


def test_the_readme_starts_with_the_command_that_is_tested_here():
    first = re.search(r"^.*agentskit run .*$", (ROOT / "README.md").read_text("utf-8"), re.M)
    options = (
        "--package agentskit-cli --extra local"  # Without --package, uv installs every package.
    )
    assert first[0].endswith(f'uv run {options} agentskit run "{FIRST_TASK}"')


@pytest.mark.live
def test_the_first_command_reads_the_file_once_and_answers_from_it():
    ran = run(FIRST_TASK, ROOT)
    assert "3.14" in ran.stdout
    assert ran.stderr.count("> read_file") == 1
    assert "Warning" not in ran.stderr


@pytest.mark.live
def test_it_answers_from_a_file_of_the_users_own(tmp_path):
    (tmp_path / "notes.txt").write_text("Dentist on Friday.\nThe workshop moved to room 912.\n")
    assert "912" in run("Read notes.txt and tell me the room number", tmp_path).stdout


@pytest.mark.live
def test_piped_text_is_summarised_without_a_tool(tmp_path):
    text = "The ferry to Lundy is cancelled until Sunday because of storms. Tickets are refunded."
    ran = run("Summarise this in one sentence", tmp_path, text)
    assert "ferry" in ran.stdout.lower()
    assert "read_file" not in ran.stderr


@tool
def stock(product: str) -> dict:
    """Count how many of a product are in the warehouse."""
    return {"in_stock": 63 if "kettle" in product.lower() else 0}


@tool
def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


@tool
def current_time() -> str:
    """Tell the time."""
    return "14:52"


@tool
def book_table(name: str, guests: int = 2) -> str:
    """Book a table at the restaurant."""
    return f"Booked for {guests} under {name}. The reference is T{guests * 111}."


FILES = {
    "trip.md": "# Lisbon\n\nFlight TP1353 leaves at 07:40.\nHotel: Casa Azul, three nights.\n",
    "package.json": '{\n  "name": "lantern",\n  "version": "5.8.2",\n  "license": "ISC"\n}\n',
    "data/prices.csv": "item,price\nrope,12\ntent,189\nstove,45\n",
    "docs/setup/db.txt": "Install the server first.\nIt listens on port 6543.\n",
    "recipe.txt": "Pancakes\n250 g flour\n3 eggs\n500 ml milk\nRest for 20 minutes.\n",
    "app.py": "RETRIES = 7\n\n\ndef connect():\n    return open_socket(RETRIES)\n",
    "server.log": "".join(f"10:{minute:02} INFO request served\n" for minute in range(40))
    + "10:40 ERROR disk quota exceeded\n",
    "Makefile": "test:\n\tpytest -q\n\ndeploy:\n\trsync -a site/ web:/srv\n",
}

# The prompts and the nudges were tuned on other tasks. Keep it so, or the score means nothing.
# Each row is a task, the tool that it needs, and a pattern that a right answer matches.
ABOUT_FILES = [
    ("Read trip.md and tell me the name of the hotel", "read_file", "casa azul"),
    ("When does the flight leave? See trip.md", "read_file", "7:40"),
    ("Which version is in package.json?", "read_file", r"5\.8\.2"),
    ("Look at data/prices.csv. How much is the tent?", "read_file", "189"),
    ("Read docs/setup/db.txt and tell me the port", "read_file", "6543"),
    ("How many eggs does recipe.txt call for?", "read_file", r"\b(3|three)\b"),
    ("What is RETRIES set to in app.py?", "read_file", r"\b7\b"),
    ("Read server.log and tell me what the error was", "read_file", "quota"),
    ("Read the Makefile and tell me what deploy runs", "read_file", "rsync"),
    ("Give me a summary of recipe.txt", "read_file", "pancake"),
    ("What is in the data folder?", "list_files", r"prices\.csv"),
    ("Find the file that contains the word flour", "grep", r"recipe\.txt"),
    ("Good morning!", None, "morning|hello|help"),
    ("What is the largest planet?", None, "jupiter"),
    ("Who painted the Mona Lisa?", None, "vinci"),
    ("How do you say thank you in Spanish?", None, "gracias"),
    ("Write one sentence about the sea", None, "sea|ocean"),
    ("What is this about?\n\nOur bakery closes in June after forty years.", None, "bakery"),
]
ABOUT_A_SHOP = [
    ("How many kettles do we have left?", "stock", "63"),
    ("What is 37 times 91?", "multiply", "3,?367"),
    ("What time is it?", "current_time", "14:52|2:52"),
    ("Book a table for six under Moreau and give me the reference", "book_table", "t666"),
    ("Hello, how are you?", None, "hello|help|well|fine|good"),
    ("Which ocean is the deepest?", None, "pacific"),
]


@pytest.mark.live
async def test_four_in_five_unseen_tasks_get_the_right_tool_and_answer(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    model = adapter_for("local")
    reader = Agent(model, system_prompt=SYSTEM_PROMPT, tools=filesystem(tmp_path), max_steps=5)
    clerk = Agent(model, tools=[stock, multiply, current_time, book_table], max_steps=5)

    marks = []
    for agent, tasks in [(reader, ABOUT_FILES), (clerk, ABOUT_A_SHOP)]:
        for task, needed, pattern in tasks:
            try:
                result = await agent.run(task)
            except LimitExceeded as error:
                result = error.result
            used = [call.name for call in result.tool_calls]
            right_tool = needed in used if needed else not used
            marks.append(right_tool and bool(re.search(pattern, result.content, re.I)))
            calls = [(call.name, call.arguments) for call in result.tool_calls]
            print("right" if marks[-1] else "WRONG", repr(task), calls, repr(result.content))
    print(f"{sum(marks)} of {len(marks)}")
    assert sum(marks) >= 0.8 * len(marks)
