"""The official MCP conformance suite, against our client and our server."""

import asyncio
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from support.mcp_servers import serve_mcp

DIRECTORY = Path(__file__).parent
REVISIONS = ["2025-11-25", "2026-07-28"]

# The failing checks, or "*" for any, by scenario. docs/mcp.md gives the reason for each.
EXPECTED_FAILURES = {
    ("server", "2025-11-25"): {
        "logging-set-level": "*",
        "tools-call-with-logging": "*",
        "tools-call-sampling": "*",
        "server-sse-polling": "*",
    },
    ("server", "2026-07-28"): {
        "input-required-result-basic-sampling": "*",
        "input-required-result-basic-list-roots": "*",
        "input-required-result-multiple-input-requests": "*",
        "input-required-result-capability-check": "*",
        "server-stateless": {
            "sep-2575-server-rejects-undeclared-capability",
            "sep-2575-missing-capability-http-400",
        },
    },
    ("client", "2025-11-25"): {"auth/dpop": "*", "auth/dpop-nonce": "*"},
    ("client", "2026-07-28"): {"auth/dpop": "*", "auth/dpop-nonce": "*"},
}

# The suite starts a process for each scenario. This one forwards the scenario to the test's
# process, which saves importing the SDK 60 times.
FORWARDER = """
import os, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
    variables = [os.getenv(f"MCP_CONFORMANCE_{name}", "{}") for name in ("SCENARIO", "CONTEXT")]
    connection.sendall("\\t".join([sys.argv[2], *variables]).encode() + b"\\n")
    sys.exit(connection.makefile().read() or None)
"""


async def check_suite(node, output_directory, side, revision, *options):
    """Run one revision's scenarios, and compare their failures with `EXPECTED_FAILURES`."""
    program, directory = node
    process = await asyncio.create_subprocess_exec(
        *[program, "--import", directory / "loopback.js"],
        *[directory / "node_modules/.bin/conformance", side, *options],
        *["--requirements", revision, "--output-dir", output_directory],
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    results = {}
    for path in output_directory.rglob("checks.json"):
        name = path.parent.relative_to(output_directory).as_posix()
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", name).removeprefix(f"{side}-")
        if not scenario.startswith("tasks-"):  # An extension that we do not implement.
            results[scenario] = json.loads(path.read_text())
    expected, failures = EXPECTED_FAILURES[side, revision], {}
    for scenario, checks in results.items():
        failed = {check["id"] for check in checks if check["status"] == "FAILURE"}
        if failed or not any(check["status"] == "SUCCESS" for check in checks):
            failures[scenario] = "*" if expected.get(scenario) == "*" else failed
    assert len(results) >= 25, output
    assert failures == expected, output[-3000:]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_server_conformance(node, tmp_path, revision):
    server = runpy.run_path(DIRECTORY / "conformance_server.py")["server"]
    async with serve_mcp(server) as url:
        await check_suite(node, tmp_path, "server", revision, "--url", url)


@pytest.mark.parametrize("revision", REVISIONS)
async def test_client_conformance(node, tmp_path, revision):
    run_scenario = runpy.run_path(DIRECTORY / "conformance_client.py")["run_scenario"]
    semaphore = asyncio.Semaphore(4)  # The suite starts them all at once, and some measure time.

    async def handle_scenario(reader, writer):
        url, scenario, context = (await reader.readline()).decode().split("\t")
        try:
            async with semaphore:
                await run_scenario(scenario, url, json.loads(context))
        except Exception as error:
            writer.write(repr(error).encode())
        writer.close()

    (forwarder := tmp_path / "forward.py").write_text(FORWARDER)
    async with await asyncio.start_server(handle_scenario, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        command = shlex.join([sys.executable, "-S", str(forwarder), str(port)])
        options = ["--command", command, "--timeout", "100000"]
        await check_suite(node, tmp_path, "client", revision, *options)


def test_docs_list_every_expected_failure():
    page = (DIRECTORY.parents[2] / "docs/mcp.md").read_text()
    scenarios = {name for failures in EXPECTED_FAILURES.values() for name in failures}
    assert [name for name in scenarios if f"`{name}`" not in page] == []
