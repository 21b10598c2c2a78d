"""Commands that run under a time limit, and write to one log."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO


class Result(NamedTuple):
    status: int | None  # None if time ran out.
    seconds: float
    output: str


def run_together(commands: dict[str, Sequence[str]], seconds: float, folder: Path, log: TextIO) -> dict[str, Result]:
    """Run the named commands side by side. However they end, their output so far is put in the log."""
    began, processes, results = time.monotonic(), {}, {}

    def finish(name: str, process: subprocess.Popen, output: TextIO) -> None:
        status = process.poll()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Its workers too.
        output.seek(0)
        results[name] = Result(status, time.monotonic() - began, output.read())
        print(f"\n===== {name}: {' '.join(commands[name])}\n{results[name].output}", file=log, flush=True)

    with contextlib.ExitStack() as stack:
        for name, command in commands.items():
            output = stack.enter_context(tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace"))
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            processes[name] = subprocess.Popen(command, cwd=folder, start_new_session=True, **streams)
            stack.callback(finish, name, processes[name], output)
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in processes.values():
                process.wait(began + seconds - time.monotonic())
    return {name: results[name] for name in commands}
