"""The GPU check's logic, with small commands in place of its steps."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from scripts import gpu_check, wheels

GOOD_DEVICE = "print('cuda:0  a GPU, 1GB free: ok')"
INVALID_READ = "print('========= Invalid __global__ read of size 4 bytes\\n=========     at trie_dot+0x70')"
HANG = "import time; time.sleep(60)"


def python(code):
    return [sys.executable, "-S", "-c", code]


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs steps, each given as Python code, and gives the exit status, what was printed and the log."""
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, devices=GOOD_DEVICE, **steps):
        monkeypatch.setattr(gpu_check, "DEVICES", python(devices))
        monkeypatch.setattr(gpu_check, "command_of", lambda step, scale: steps[step] and python(steps[step]))
        status = gpu_check.main([*(arguments or steps), "--log", str(tmp_path / "new" / "log"), "--scale", "0.01"])
        return status, capsys.readouterr().out, (tmp_path / "new" / "log").read_text()

    return run


def test_everything_goes_to_one_log(check):
    status, printed, log = check(tests="print('a detail\\n3 passed in 1s')", memcheck=None, hmm="print('| a row |')")
    assert status == 0
    assert all(text in printed and text in log for text in ("3 passed", "| a row |", "memcheck   skipped"))
    assert "a detail" not in printed and "\na detail\n" in log


@pytest.mark.parametrize(
    ("code", "status", "word"),
    [
        ("print('========= ERROR SUMMARY: 0 errors')", 0, "ok"),
        ("raise SystemExit('FAILED a test')", 1, "FAILED"),
        (f"{INVALID_READ}; raise SystemExit(1)", 4, "FINDING"),
        ("print('========= RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)')", 4, "FINDING"),
        ("print('========= Error: Device not supported.\\n========= ERROR SUMMARY: 1 error')", 0, "not supported"),
    ],
)
def test_a_sanitizers_finding_has_its_own_status(check, code, status, word):
    found, printed, _ = check(memcheck=code, racecheck="pass", strings="pass")
    assert found == status
    assert f"memcheck   {word}" in printed and "strings    ok" in printed


def test_a_step_out_of_time_keeps_what_it_found(check):
    flush = "import sys; sys.stdout.flush()"
    steps = {"tests": f"print('FAILED test_a'); {flush}; {HANG}", "memcheck": f"{INVALID_READ}; {flush}; {HANG}"}
    status, printed, _ = check(*steps, "--minutes", "0.05", **steps)
    assert status == 4
    assert all(text in printed for text in ("OUT OF TIME", "FAILED test_a", "FINDING", "Invalid __global__ read"))


def test_a_broken_device_stops_it(check):
    status, printed, _ = check(devices="print('cuda:0  a GPU, FAILED: wrong')", tests="pass")
    assert status == 3 and "Stopped" in printed and "tests" not in printed.split("Exit")[0]
    status, printed, _ = check(
        devices=f"import os; os.path.exists('broken') or {GOOD_DEVICE}",
        strings="open('broken', 'w'); raise SystemExit(1)",
        hmm="print('| a row |')",
    )
    assert status == 3 and "strings    FAILED" in printed and "a row" not in printed


def test_a_missing_package_skips_and_a_failure_is_named_at_once(tmp_path):
    (tmp_path / "test_a.py").write_text("import no_such_package")
    (tmp_path / "test_b.py").write_text(
        "import os\n"
        "def test_needs(): import no_such_package\n"
        "def test_ours(): import tests.no_such_module\n"
        "def test_wrong(): assert 1 == 2\n"
        "def test_last(): os.environ.get('CUT') and os._exit(9)\n"
    )

    def run(*options, **variables):
        variables |= {"PYTHONPATH": str(gpu_check.ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", *options]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True).stdout

    assert "2 failed, 1 passed, 2 skipped" in run()
    cut = run("--failures-at-once", "--every-package", "--continue-on-collection-errors", CUT="1")
    assert "passed" not in cut
    assert all(f"\nFAILED {text}" in cut for text in ("test_a.py", "test_b.py::test_wrong: assert 1 == 2"))


def test_wheels_come_with_their_needs_on_the_named_python(tmp_path):
    index = {
        "top": ["numpy>=2", "old; python_version < '3.12'", "new; python_version >= '3.12'", "Mid_dle[fast]>=1"],
        "mid-dle": ["top", "quick; extra == 'fast'", "docs; extra == 'docs'", "colours; sys_platform == 'win32'"],
    }
    asked = []

    def download(requirement, version, folder):
        asked.append((requirement, version))
        folder.mkdir()
        with zipfile.ZipFile(folder / f"{folder.name}-2.whl", "w") as wheel:
            wheel.writestr("x.dist-info/METADATA", "".join(f"Requires-Dist: {n}\n" for n in index.get(folder.name, [])))

    (tmp_path / "top-1.whl").touch()
    wheels.fetch(["top"], "3.12", tmp_path, download)
    assert asked == [(name, "3.12") for name in ("top", "new", "mid-dle>=1", "quick")]
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["mid-dle-2", "new-2", "quick-2", "top-2"]
    assert any(name.startswith("zarr") for name in wheels.wanted(Path(gpu_check.ROOT)))
