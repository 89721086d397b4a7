"""The real command, in a process of its own."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "agentskit.cli"]


def agentskit(*arguments, cwd, stdin=b"", **env):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        env=os.environ | env,
        capture_output=True,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def model_flags(provider):
    return ["--model", "openai-chat:test", "--base-url", provider.url]
