"""Check gpukern on a real GPU: the tests and compute-sanitizer in 8 minutes, and the benchmarks in 8 more.

It needs no network and no install. For a machine that lacks packages, first run it elsewhere with --fetch, and take
.wheels/ along. A test whose package is missing is skipped. A step that runs out of time keeps what it has found.

The exit status is 0 if all is well, 1 if a step failed or ran out of time, 3 if the GPU cannot be used or stopped
working, and 4 if compute-sanitizer found a fault. The highest that applies is given.
"""

import argparse
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts import wheels  # noqa: E402
from scripts.steps import Result, run_together  # noqa: E402

FAILED, NO_DEVICE, FINDING = 1, 3, 4
SANITIZERS = ("memcheck", "racecheck")
BENCHMARKS = {"strings": 10, "hmm": 4, "search": 3, "hmm_numbers": 2, "learn": 3, "kernel_types": 2, "regions": 2}
BENCHMARKS |= {"models": 2, "jobs": 2, "semi": 2, "genomics": 2}
# The steps in order, each with its share of the time that is left. Those of one key run side by side.
PARTS = {
    "checks": {("tests",): 3, SANITIZERS: 2},
    "benchmarks": {(name,): share for name, share in BENCHMARKS.items()},
}
FIRST_TESTS = ("devices", "strings", "jobs", "hmm", "homology")
DEVICES = [sys.executable, "-m", "gpukern", "devices"]
_WARM_UP_SCALE, _WARM_UP_SHARE = 0.01, 0.12
_SPARE_SHARE = 0.02  # For starting and stopping.
# The line that places a bad access, the first line of a race, or a summary that counts either.
_FINDING = re.compile(r"^========= +(at \S|.*Race reported|\w+ SUMMARY: [1-9])", re.MULTILINE)
_WORTH_SHOWING = re.compile(r"^(?:\||FAILED |ERROR |SKIPPED |========= (?:Invalid|Error|Warning)).*", re.MULTILINE)


def sanitizer() -> str | None:
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")


def pytest_command(most_workers: int) -> list[str]:
    folders = sorted({path.relative_to(ROOT / "tests").parts[0] for path in ROOT.glob("tests/**/test_*.py")})
    paths = [f"tests/{name}" for name in dict.fromkeys([*FIRST_TESTS, *folders])]
    workers = ["-pxdist", "-nlogical", f"--maxprocesses={most_workers}"] if importlib.util.find_spec("xdist") else []
    reporting = ["-q", "-rs", "--tb=short", "--failures-at-once", "--continue-on-collection-errors"]
    return [sys.executable, "-m", "pytest", *reporting, "--devices=gpu", "-mgpu", *workers, *paths]


def command_of(step: str, scale: float) -> list[str] | None:
    """None if the machine lacks the program."""
    if step == "tests":
        return pytest_command(12)
    if step not in SANITIZERS:
        return [sys.executable, "-m", "scripts.benchmarks.gpu", step, str(scale)]
    if not (program := sanitizer()):
        return None
    # CuPy makes calls that are meant to fail. Races are looked for only in our own CUDA kernels.
    options = [f"--tool={step}", f"--error-exitcode={FINDING}", "--report-api-errors=no", "--target-processes=all"]
    ours = [f"--kernel-name=kne={path.stem}" for path in sorted(ROOT.glob("kernels_cuda/*.cu"))]
    return [program, *options, *ours * (step == "racecheck"), *pytest_command(6), "--sanitized"]


def judge(step: str, result: Result) -> tuple[str, int]:
    """A word for what happened, and its exit status."""
    if step in SANITIZERS and "Device not supported" in result.output:
        return "not supported", 0
    if step in SANITIZERS and _FINDING.search(result.output):
        return "FINDING", FINDING
    if result.status is None:
        return "OUT OF TIME", FAILED
    return ("FAILED", FAILED) if result.status else ("ok", 0)


class Check:
    def __init__(self, log: TextIO, seconds: float, scale: float) -> None:
        self.log, self.seconds, self.scale = log, seconds * (1 - _SPARE_SHARE), scale
        self.deadline, self.status = time.monotonic() + self.seconds, 0

    def say(self, *lines: str) -> None:
        for stream in sys.stdout, self.log:
            print(*lines, sep="\n", file=stream, flush=True)

    def run(self, commands: dict[str, Sequence[str]], share: float = 1.0) -> dict[str, Result]:
        return run_together(commands, share * (self.deadline - time.monotonic()), ROOT, self.log)

    def install(self, target: str) -> None:
        if command := wheels.install_command(ROOT / ".wheels", target):
            result = self.run({"wheels": command})["wheels"]
            if result.status != 0:
                self.say(f"Going on without the wheels, which do not install:\n{result.output.strip()}")
        paths = [str(ROOT), target, *filter(None, [os.environ.get("PYTHONPATH")])]
        os.environ.update(PYTHONPATH=os.pathsep.join(paths), PYTHONUNBUFFERED="1", PYTHONIOENCODING="utf-8")
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # The machine's own plugins may not suit our pytest.
        sys.path.insert(1, target)  # To see whether xdist is there.
        importlib.invalidate_caches()

    def device_works(self, quiet: bool = False) -> bool:
        result = self.run({"devices": DEVICES})["devices"]
        works = bool(re.search(r"^cuda:0 .*: ok$", result.output, re.MULTILINE))
        if not (works and quiet):
            self.say(*result.output.splitlines()[-12:])
        if not works:
            missing = "No module named" in result.output
            self.say("Stopped: " + ("a package is missing; see --fetch" if missing else "the GPU fails its check"))
            self.status = max(self.status, NO_DEVICE)
        return works

    def report(self, step: str, result: Result) -> int:
        word, status = judge(step, result)
        totals = re.findall(r"^\d+ (?:passed|failed|skipped|error).*", result.output, re.MULTILINE)
        shown = list(dict.fromkeys(_WORTH_SHOWING.findall(result.output)))
        if status and not any(line.startswith(("FAILED", "=")) for line in shown):
            shown += [line for line in result.output.splitlines()[-3:] if line not in shown]
        self.say(f"\n{step:10} {word:13} {result.seconds:4.0f} s  {''.join(totals[-1:])}", *shown[:100])
        self.status = max(self.status, status)
        return status

    def run_part(self, shares: dict[tuple[str, ...], int]) -> bool:
        """Whether the GPU still works afterwards."""
        for place, (steps, share) in enumerate(shares.items()):
            commands = {step: command for step in steps if (command := command_of(step, self.scale))}
            for step in sorted(set(steps) - set(commands)):
                self.say(f"\n{step:10} skipped, as compute-sanitizer is not installed")
            shares_left = sum(list(shares.values())[place:])
            failures = [self.report(*item) for item in self.run(commands, share / shares_left).items()]
            if any(failures) and share < shares_left and not self.device_works(quiet=True):
                return False
        return True

    def run_all(self, wanted: Sequence[str]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["TMPDIR"] = scratch  # So that a step that is stopped leaves no files.
            self.install(str(Path(scratch, "packages")))
            if not self.device_works():
                return
            for part, shares in PARTS.items():
                chosen = {
                    steps: share
                    for named, share in shares.items()
                    if (steps := tuple(step for step in named if {step, part} & set(wanted)))
                }
                if not chosen:
                    continue
                if part == "benchmarks" and self.scale > _WARM_UP_SCALE:  # They all compile at once, on all cores.
                    self.run({f"warm up {s}": command_of(s, _WARM_UP_SCALE) for (s,) in chosen}, _WARM_UP_SHARE)
                if not self.run_part(chosen):
                    return
                self.deadline = time.monotonic() + self.seconds


def fetch(python: str, packages: str | None) -> None:
    folder = ROOT / ".wheels"
    try:
        wheels.fetch(packages.split(",") if packages else wheels.wanted(ROOT), python, folder)
    except subprocess.CalledProcessError as error:
        sys.exit(f"There is no wheel of {error.cmd[-1]} for Python {python}; leave it out with --packages")
    sizes = {wheel.name: wheel.stat().st_size / 2**20 for wheel in sorted(folder.glob("*.whl"))}
    for name, size in [*sizes.items(), (f"in {folder}", sum(sizes.values()))]:
        print(f"{size:5.1f} MiB {name}")


def main(arguments: Sequence[str] | None = None) -> int:
    names = [name for part, shares in PARTS.items() for name in (part, *(step for steps in shares for step in steps))]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"run only some of: {', '.join(names)}")
    parser.add_argument("--log", type=Path, default=ROOT / ".cache" / "gpu_check.log", help="where all output goes")
    parser.add_argument("--minutes", type=float, default=8, help="for the checks, and as many for the benchmarks")
    parser.add_argument("--scale", type=float, default=1, help="shrink the benchmarks' jobs, as by 0.01")
    parser.add_argument("--fetch", metavar="PYTHON", help="only fill .wheels/, for a version of Python such as 3.12")
    parser.add_argument("--packages", metavar="A,B", help="fetch just these, with what they need")
    options = parser.parse_args(arguments)
    if unknown := set(options.steps) - set(names):
        parser.error(f"there is no step {unknown.pop()}")
    if (options.fetch or options.packages) and not re.fullmatch(r"3\.\d+", options.fetch or ""):
        parser.error("give --fetch a version of Python, such as 3.12")
    if not (options.minutes > 0 and 0 < options.scale <= 1):
        parser.error("--minutes must be above 0, and --scale above 0 and at most 1")
    if options.fetch:
        fetch(options.fetch, options.packages)
        return 0
    options.log.parent.mkdir(parents=True, exist_ok=True)
    with options.log.open("w", encoding="utf-8") as log:
        check = Check(log, 60 * options.minutes, options.scale)
        check.run_all(options.steps or list(PARTS))
        check.say(f"\nExit status {check.status}. The log is {options.log}")
    return check.status


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the running steps are stopped and logged.
    sys.exit(main())
