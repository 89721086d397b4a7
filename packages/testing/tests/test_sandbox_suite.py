import asyncio
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from agentskit.core import Execution
from agentskit.sandbox import Monty
from agentskit.testing import SandboxContractSuite


def altering(**changes):
    class Altered(Monty):
        async def run(self, code, **options):
            return replace(await super().run(code, **options), **changes)

    return Altered


class AnyLanguage(Monty):
    async def run(self, code, **_):
        return await super().run(code)


class TextOnly(Monty):
    async def write_file(self, path, data):
        await super().write_file(path, data.decode(errors="replace").encode())


class Trusting(Monty):
    async def read_file(self, path):
        return Path(path).read_bytes()


class Unconfined:
    async def run(self, code):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        return Execution(done.stdout, done.stderr, done.returncode)


class Unstoppable(Monty):
    async def run(self, code, **options):
        return await asyncio.shield(super().run(code, **options))


SHARED = Monty()
BROKEN = {
    "sb1": altering(exit_code=0),
    "sb2": AnyLanguage,
    "sb3": TextOnly,
    "sb4": Trusting,
    "sb5": Unconfined,
    "sb6": Unconfined,
    "sb7": altering(stdout=""),
    "sb8": Unstoppable,
    "sb9": altering(truncated=False),
    "sb10": lambda: SHARED,
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_sandbox_that_breaks_a_rule_fails_that_rule(rule, tmp_path, monkeypatch):
    suite = SandboxContractSuite()
    suite.make_sandbox = BROKEN[rule]
    [name] = [name for name in dir(suite) if name.startswith(f"test_{rule}_")]
    fixtures = {"sb4": [tmp_path], "sb5": [tmp_path, monkeypatch]}.get(rule, [])
    with pytest.raises(AssertionError, match=f"{rule.upper()} is broken"):
        getattr(suite, name)(*fixtures)
