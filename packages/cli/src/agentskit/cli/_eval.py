"""`agentskit eval`: score a model or an agent on a file of cases."""

import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._completion import complete_model
from ._flags import typed_flags
from ._options import agent_option, choose_adapter, load_agent, load_object, model_options
from ._terminal import one_line

if TYPE_CHECKING:
    from agentskit.core import Runtime
    from agentskit.eval import Report

_NEED_EXPECTED = ["exact", "contains", "pattern", "number", "structured"]
_BUILT_IN = [*_NEED_EXPECTED, "tool_calls"]
_EXISTING = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path)


@click.command()
@click.argument("file", type=_EXISTING)
@model_options
@agent_option
@click.option("--system", metavar="TEXT", help="A system prompt for --model.")
@click.option(
    "-s",
    "--scorer",
    "scorer_names",
    multiple=True,
    metavar="NAME",
    help=f"{', '.join(_BUILT_IN)}, judge, or your own MODULE:NAME. Repeat it to require several.",
)
@click.option(
    "--judge-model",
    metavar="PROVIDER:MODEL",
    shell_complete=complete_model,
    help="The judge. Default: --model.",
)
@click.option("--rubric", metavar="TEXT", help="What the judge looks for.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=1.0,
    show_default=True,
    help="The share of trials that must pass.",
)
@click.option("--repeats", type=click.IntRange(1), default=1, help="Run each case this often.")
@click.option(
    "-j",
    "--concurrency",
    type=click.IntRange(1),
    default=4,
    show_default=True,
    help="How many trials run at once.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=300,
    show_default=True,
    help="Seconds for each run.",
)
@click.option("--baseline", type=_EXISTING, help="An earlier --json report to compare with.")
@click.option("--fail-on-regression", is_flag=True, help="Fail if a case does worse than there.")
@click.option("--json", "json_path", type=_OUTPUT, help="Write a JSON report; - prints it.")
@click.option("--junit", type=_OUTPUT, help="Write JUnit XML.")
@click.option("--html", type=_OUTPUT, help="Write a web page.")
@click.option("--resume", type=_EXISTING, help="Continue from an interrupted eval's checkpoint.")
@click.option("--encoding", metavar="NAME", help="FILE's legacy encoding, such as cp1250.")
def command(file: Path, **flags: Any) -> None:
    """Score a model or an agent on the cases in FILE.

    FILE is CSV, JSON Lines, JSON or YAML, with the columns `input` and `expected`. By default an
    answer passes if it contains what is expected. The exit code is 1 if a case ends in an error or
    accuracy is under the threshold.
    """
    import asyncio

    from agentskit.eval import Report, evaluate, load_cases
    from agentskit.observability import price

    outputs = _outputs(file, flags)
    if flags["fail_on_regression"] and not flags["baseline"]:
        raise click.UsageError("--fail-on-regression needs --baseline.")
    baseline = flags["baseline"] and Report.load(flags["baseline"])
    names = set(flags["scorer_names"])
    need_expected = bool(names & set(_NEED_EXPECTED)) or not (names or flags["rubric"])
    cases = load_cases(file, encoding=flags["encoding"], need_expected=need_expected)
    runtime, scorers = _subject(flags), _scorers(flags)
    checkpoint = flags["resume"] or _new_checkpoint(file)
    options = {name: flags[name] for name in ("concurrency", "timeout", "repeats")}
    work = evaluate(
        runtime, cases, scorers, name=file.stem, pricing=price, checkpoint=checkpoint, **options
    )
    try:
        report = asyncio.run(_until_terminated(work, runtime))
    except KeyboardInterrupt, asyncio.CancelledError:
        _keep_finished(checkpoint, outputs, baseline)
        raise KeyboardInterrupt from None

    _publish(report, outputs, baseline)
    problems = report.problems(flags["threshold"])
    if flags["fail_on_regression"]:
        changes = report.compare(baseline)
        if changes.regressed:
            problems.append(f"{len(changes.regressed)} of the baseline's cases regressed.")
        elif not (changes.improved or changes.unchanged):
            problems.append("The baseline has none of these cases, so no regression could show.")
    if problems:
        raise click.ClickException(" ".join(problems))


def _outputs(file: Path, flags: dict[str, Any]) -> dict[str, Path]:
    """Where each format goes. A path that cannot work is refused before any tokens are spent."""
    given = {"json": flags["json_path"], "xml": flags["junit"], "html": flags["html"]}
    outputs = {format: path for format, path in given.items() if path}
    taken = {path.resolve() for path in (file, flags["resume"]) if path}
    for path in outputs.values():
        if path.resolve() in taken:
            raise click.UsageError(f"{path} is used twice. Give each report a file of its own.")
        taken.add(path.resolve())
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if str(path) != "-" and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise click.UsageError(f"{path} cannot be written: {folder} is not a writable folder.")
    return outputs


def _subject(flags: dict[str, Any]) -> Runtime[Any]:
    if not flags["agent"]:
        from agentskit.runtime import Agent

        adapter = choose_adapter(flags["model"], flags["base_url"])
        return Agent(adapter, system_prompt=flags["system"] or "")
    names_model = typed_flags(["model", "base_url"])
    if flags["system"] or (names_model and not _wants_judge(flags)):
        raise click.UsageError("--agent brings its own model and prompt. Leave those flags out.")
    return load_agent(flags["agent"])


def _wants_judge(flags: dict[str, Any]) -> bool:
    return bool("judge" in flags["scorer_names"] or flags["rubric"] or flags["judge_model"])


def _scorers(flags: dict[str, Any]) -> list[Any]:
    import agentskit.eval

    scorers = []
    for name in flags["scorer_names"]:
        if ":" in name:
            scorers.append(load_object(name))
        elif name in _BUILT_IN:
            scorers.append(getattr(agentskit.eval, name)())
        elif name != "judge":
            raise click.UsageError(
                f"There is no scorer {name!r}. Use {', '.join(_BUILT_IN)}, judge or MODULE:NAME."
            )
    if _wants_judge(flags):
        model = flags["judge_model"] or flags["model"]
        # Another provider's key must not be sent to the address of the model under test.
        provider, tested = (
            str(name).partition(":")[0] for name in (model, flags["model"] or model)
        )
        adapter = choose_adapter(model, flags["base_url"] if provider == tested else None)
        scorers.append(agentskit.eval.judge(adapter, flags["rubric"]))
    return scorers


def _new_checkpoint(file: Path) -> Path:
    """A name of its own, so that neither a rerun nor a concurrent eval overwrites it."""
    folder = Path() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
    return folder / f"{file.stem}.{os.urandom(3).hex()}.checkpoint"


async def _until_terminated(work: Coroutine[Any, Any, Report], runtime: Runtime[Any]) -> Report:
    """Await `work`. SIGTERM, with which CI stops a job, interrupts it as Ctrl-C does."""
    import asyncio

    task = asyncio.current_task()
    assert task
    with suppress(NotImplementedError, RuntimeError):  # On Windows, or off the main thread.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        return await work
    finally:
        if close := getattr(runtime, "aclose", None):
            await close()


def _keep_finished(checkpoint: Path, outputs: dict[str, Path], baseline: Report | None) -> None:
    from agentskit.eval import Report

    if not checkpoint.exists():
        return
    report = Report.load(checkpoint)
    if not report.trials:
        checkpoint.unlink()
        return
    if "json" in outputs and _whole(outputs["json"]):
        click.echo(f"{outputs.pop('json')} is left as it was, as it may be a baseline.", err=True)
    _publish(report, outputs, baseline)
    click.echo(
        f"{len(report.trials)} of {report.planned} trials are kept. To finish, run the same "
        f"command with --resume {shlex.quote(one_line(str(checkpoint)))}",
        err=True,
    )


def _whole(path: Path) -> bool:
    from agentskit.core import StorageError
    from agentskit.eval import Report

    try:
        earlier = Report.load(path) if path.is_file() else None
    except StorageError:
        return False
    return earlier is not None and len(earlier.trials) == earlier.planned


def _publish(report: Report, outputs: dict[str, Path], baseline: Report | None) -> None:
    printed = next((format for format, path in outputs.items() if str(path) == "-"), None)
    try:  # Files first, since a closed pipe ends the command.
        for format in outputs.keys() - {printed}:
            report.save(outputs[format], format=format, baseline=baseline)
    finally:
        report.print(baseline=baseline, file=sys.stderr if printed else None)
    if printed:
        click.echo(report.render(printed, baseline=baseline).encode(), nl=False)
