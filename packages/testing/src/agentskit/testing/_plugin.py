"""The pytest plugin. It does nothing to a test that does not ask for the `cassette` fixture."""

import hashlib
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._replay import Cassette

_OPEN = pytest.StashKey[ExitStack]()
_LONGEST_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--cassettes`."""
    parser.getgroup("agentskit").addoption(
        "--cassettes",
        choices=["replay", "record", "rerecord"],
        default="replay",
        help="replay (default): never call a model. record: run live the tests that have no "
        "cassette yet. rerecord: run them all live.",
    )


@pytest.fixture
def cassette(request: pytest.FixtureRequest) -> Iterator[Cassette]:
    """Records an agent's runs once and replays them after: `agent = cassette.use(agent)`.

    The file is `cassettes/<module>/<test>.yaml`, beside the test. Live model calls are blocked,
    except while `pytest --cassettes=record` records it.
    """
    from ._replay import Cassette

    name = _file_name(request.node.nodeid.partition("::")[2])
    path = request.path.parent / "cassettes" / request.path.stem / f"{name}.yaml"
    mode = request.config.getoption("cassettes")
    if mode == "replay" and not path.exists():
        pytest.fail(
            f"There is no cassette {path}, and live model calls are blocked. Record it with "
            "`pytest --cassettes=record`, which calls the real model and tools.",
            pytrace=False,
        )
    request.node.stash[_OPEN] = stack = ExitStack()
    yield stack.enter_context(Cassette(path, record=mode == "rerecord" or not path.exists()))
    # It is still open only if another fixture failed, and then nothing must be stored.
    stack.__exit__(RuntimeError, RuntimeError("The test did not run."), None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Close the cassette as part of the test, so that a mismatch fails it."""
    __tracebackhide__ = True
    with ExitStack() as closing:
        # Looked up afterwards, as a test may ask for the fixture while it runs.
        closing.push(lambda *failure: _OPEN in item.stash and item.stash[_OPEN].__exit__(*failure))
        return (yield)


def _file_name(test: str) -> str:
    """A name that every file system takes, and that no other test in the module gets."""
    name = test.replace("::", ".")
    if re.fullmatch(rf"[\w.]{{1,{_LONGEST_NAME}}}", name, re.ASCII):
        return name
    readable = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[:_LONGEST_NAME].strip("-")
    return f"{readable}-{hashlib.sha256(ascii(test).encode()).hexdigest()[:8]}"
