"""Check gpukern on a real GPU: the tests, compute-sanitizer and the benchmarks, in under 10 minutes.

It needs no network and no install. Wheels in .wheels/ stand in for packages that the machine lacks.
Each step's full output goes to a log, and a step that runs out of time keeps the rows that it has.
"""

import argparse
import contextlib
import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--devices=gpu", "-m", "gpu"]
BENCHMARKS = {"strings": 110, "hmm": 70, "semi": 25, "genomics": 25, "learn": 45, "jobs": 30}  # Seconds allowed.
TEST_SECONDS, SANITIZER_SECONDS = 110, 140


def sanitized(tool: str) -> list[str]:
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    return [
        program,
        f"--tool={tool}",
        "--error-exitcode=1",
        "--target-processes=all",
        *PYTEST,
        "-n",
        "4",
        "--sanitized",
    ]


class Step:
    """A command, started at once, with its output in a log."""

    def __init__(self, name: str, command: list[str], seconds: float, logs: Path) -> None:
        self.name, self.log, self.seconds, self.began = name, logs / f"{name}.log", seconds, time.monotonic()
        with self.log.open("w") as log:
            try:
                self.process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
            except FileNotFoundError as error:
                self.process = None
                print(error, file=log)

    def finish(self) -> bool:
        """Wait, print the step's row, and say whether it passed."""
        outcome = "FAILED"
        if self.process:
            try:
                outcome = "FAILED" if self.process.wait(self.began + self.seconds - time.monotonic()) else "ok"
            except subprocess.TimeoutExpired:
                outcome = "OUT OF TIME"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        lines = self.log.read_text().strip().splitlines() or [""]
        last = "" if lines[-1].startswith("|") else lines[-1][:100]
        print(f"{self.name:10} {outcome:12} {time.monotonic() - self.began:4.0f} s  {last}", flush=True)
        print(*(line + "\n" for line in lines if line.startswith("|")), sep="", end="", flush=True)
        return outcome == "ok"


def print_benchmark(name: str) -> None:
    sys.path.insert(0, str(ROOT))
    rows = importlib.import_module(f"scripts.benchmarks.{name}").gpu_rows
    device = importlib.import_module("gpukern.devices").choose_device("cuda")
    with device.active():
        importlib.import_module("scripts.benchmarks.harness").print_table(rows(device))


def main() -> int:
    steps = ["tests", "memcheck", "racecheck", *BENCHMARKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"run only some of: {', '.join(steps)}")
    parser.add_argument("--logs", type=Path, default=ROOT / ".cache" / "gpu_check")
    parser.add_argument("--stretch", type=float, default=1.0, help="multiply every step's time limit by this")
    parser.add_argument("--benchmark", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.benchmark:
        print_benchmark(options.benchmark)
        return 0
    if unknown := set(options.steps) - set(steps):
        parser.error(f"there is no step {unknown.pop()}")
    options.logs.mkdir(parents=True, exist_ok=True)

    def start(name: str, command: list[str], seconds: float) -> list[Step]:
        wanted = name in (options.steps or steps)
        return [Step(name, command, seconds * options.stretch, options.logs)] if wanted else []

    with tempfile.TemporaryDirectory() as packages:
        if wheels := sorted((ROOT / ".wheels").glob("*.whl")):
            install = ["pip", "install", "--quiet", "--no-index", "--no-deps", "--target", packages, *wheels]
            subprocess.run([sys.executable, "-m", *install], check=True)
        os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), packages, os.environ.get("PYTHONPATH", "")])
        os.environ |= {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        found = subprocess.run([sys.executable, "-m", "gpukern", "devices"], stdout=subprocess.PIPE, text=True)
        print(found.stdout, end="", flush=True)
        if "cuda:0" not in found.stdout:
            return 1
        passed = [found.returncode == 0]
        passed += [step.finish() for step in start("tests", [*PYTEST, "-n", "8"], TEST_SECONDS)]
        together = start("memcheck", sanitized("memcheck"), SANITIZER_SECONDS)
        together += start("racecheck", sanitized("racecheck"), SANITIZER_SECONDS)
        passed += [step.finish() for step in together]
        for name, seconds in BENCHMARKS.items():
            passed += [step.finish() for step in start(name, [sys.executable, __file__, "--benchmark", name], seconds)]
    print(f"Logs are in {options.logs}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
