import asyncio

import pytest

from agentskit.core import AuthenticationError, ConfigError, ToolError
from agentskit.sandbox import E2B
from agentskit.testing import SandboxContractSuite
from support.e2b import KEY, FakeE2B
from support.programs import program


@pytest.fixture(autouse=True)
def service(monkeypatch, no_real_keys):
    with FakeE2B(program("bwrap", "sudo apt install bubblewrap")).serving() as service:
        monkeypatch.setenv("E2B_API_KEY", KEY)
        monkeypatch.setenv("E2B_API_URL", service.url)
        monkeypatch.setenv("E2B_SANDBOX_URL", service.url)
        yield service


class TestE2B(SandboxContractSuite):
    def make_sandbox(self):
        return E2B()


async def test_one_machine_starts_on_first_use_offline_and_ends_on_closing(service, monkeypatch):
    monkeypatch.setenv("E2B_DEBUG", "true")
    async with E2B("mine") as sandbox:
        assert not service.created
        await asyncio.gather(sandbox.run("1"), sandbox.run("2"))
    [asked] = service.created
    assert (asked["templateID"], asked["allow_internet_access"]) == ("mine", False)
    assert not service.machines


@pytest.mark.parametrize(("ending", "timed_out"), [("sleep 100", True), ("true", False)])
async def test_a_child_that_holds_the_output_open_dies_with_the_call(ending, timed_out):
    async with asyncio.timeout(30), E2B() as sandbox:
        command = f"exec 9> held; flock 9; echo started; sleep 100 & {ending}"
        run = await sandbox.run(command, language="shell", timeout=1 if timed_out else 20)
        assert (run.stdout, run.timed_out) == ("started\n", timed_out)
        assert (await sandbox.run("flock -w 5 held true", language="shell")).exit_code == 0


async def test_an_expired_machine_is_reported_before_it_is_replaced(service):
    async with E2B() as sandbox:
        await sandbox.write_file("note", b"x")
        service.call(service.expire_all())
        with pytest.raises(ToolError, match="files are gone"):
            await sandbox.read_file("note")
        assert (await sandbox.run("print(1)")).stdout == "1\n"


async def test_a_missing_or_wrong_key_is_explained_and_never_shown(monkeypatch):
    with pytest.raises(AuthenticationError) as refused:
        await E2B(api_key="e2b_badbad").run("1")
    assert "badbad" not in str(refused.value)
    monkeypatch.delenv("E2B_API_KEY")
    with pytest.raises(ConfigError, match="E2B_API_KEY"):
        E2B()
