"""The start of the command, beside a Python that only imports click.

    python benchmarks/command_start.py

The commands take turns, and the medians are shown. The target for --help is at most 3x.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 30
TARGET = 3
AGENTSKIT = str(Path(sys.executable).with_name("agentskit"))
BASELINE, HELP = "python -c 'import click'", "agentskit --help"


def tab_after(line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return [AGENTSKIT], {"_AGENTSKIT_COMPLETE": "bash_complete", **words}


COMMANDS = {
    "python -c pass": ([sys.executable, "-c", "pass"], {}),
    BASELINE: ([sys.executable, "-c", "import click"], {}),
    HELP: ([AGENTSKIT, "--help"], {}),
    "agentskit run --help": ([AGENTSKIT, "run", "--help"], {}),
    "Tab after agentskit r": tab_after("agentskit r"),
    "Tab after --model o": tab_after("agentskit run --model o"),
}


def measure(command, variables):
    """Milliseconds of CPU time and of wall time."""
    env = os.environ | variables
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed code has its bytecode.
    start = time.perf_counter()
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{command} failed.")
    return (usage.ru_utime + usage.ru_stime) * 1000, (time.perf_counter() - start) * 1000


def main():
    _warm_up, *rounds = [
        {name: measure(*command) for name, command in COMMANDS.items()} for _ in range(ROUNDS + 1)
    ]
    cpu, wall = (
        {name: statistics.median(times[name][clock] for times in rounds) for name in COMMANDS}
        for clock in (0, 1)
    )
    print(f"{'':26}{'CPU ms':>8}{'wall ms':>9}{'CPU / baseline':>16}")
    for name in COMMANDS:
        print(f"{name:26}{cpu[name]:8.1f}{wall[name]:9.1f}{cpu[name] / cpu[BASELINE]:15.2f}x")
    if cpu[HELP] > TARGET * cpu[BASELINE]:
        sys.exit(f"{HELP} takes over {TARGET}x the baseline.")


if __name__ == "__main__":
    main()
