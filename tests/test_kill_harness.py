"""The short form of the kill harness."""

from collections import Counter

import pytest

from support.kill_harness.ledger import Ledger
from support.kill_harness.supervisor import Supervisor
from support.stores import JOURNALED, StoreLocation


@pytest.mark.parametrize("kind", JOURNALED)
async def test_no_effect_is_repeated_or_lost_when_workers_are_killed(kind, request, tmp_path):
    location = StoreLocation(kind, request)
    server = getattr(location, "server", None)
    supervisor = Supervisor(kind, location.address, server, tmp_path, JOURNALED.index(kind))
    assert await supervisor.run_faults(8) == []
    assert supervisor.counts["SIGKILL"] > 0
    assert supervisor.counts["effects"] > 50


def test_the_audit_finds_a_repeated_a_lost_and_an_unapproved_effect(tmp_path):
    ledger = Ledger(tmp_path)
    for effect in ("a", "a", "gated"):
        ledger.append_entry("1", "effect", effect)
    ledger.append_entry("1", "answer", "ok:a ok:gated ok:b")
    kinds = [kind for kind, _ in ledger.audit_job("1", 1, Counter())]
    assert kinds == ["repeats", "unapproved", "losses"]
