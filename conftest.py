"""Settings for every test in the workspace."""

import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["support.servers", "support.temporal"]

os.environ.update(DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
# Tests also call the Hugging Face client directly, and it fails on a timeout above 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    """Keep the developer's own keys and model choice out of tests and their subprocesses."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name == "AGENTSKIT_MODEL":
            monkeypatch.delenv(name)


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
