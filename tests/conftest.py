import functools
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from gpukern import DeviceError
from gpukern.cli import main
from gpukern.devices import choose_device, cuda_source
from tests import emulator
from tests.emulator.kernels import launched
from tests.plugins import FailuresAtOnce, SkipWithoutPackage

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--devices", help="run on just these of cpu,emulated,gpu, and fail if one is missing")
    parser.addoption("--every-cuda-kernel", action="store_true", help="fail unless each has run in the emulator")
    parser.addoption("--sanitized", action="store_true", help="suit the run to compute-sanitizer")
    parser.addoption("--every-package", action="store_true", help="fail, and do not skip, if a package is missing")
    parser.addoption("--failures-at-once", action="store_true", help="print each, in case the run is cut short")


def pytest_configure(config):
    if not config.getoption("--every-package"):
        config.pluginmanager.register(SkipWithoutPackage())
    if config.getoption("--failures-at-once") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(FailuresAtOnce(config))
    if config.getoption("--sanitized"):
        settings.register_profile("brief", settings.get_profile("seeded"), max_examples=3)
        settings.load_profile("brief")
        # Without CuPy's pool each array is an allocation of its own, whose bounds memcheck can see.
        choose_device("cuda").xp.cuda.set_allocator(None)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    launched.update(getattr(node, "workeroutput", {}).get("launched", []))


def pytest_sessionfinish(session):
    idle = {path.stem for path in cuda_source.FOLDER.glob("*.cu")} - launched
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["launched"] = sorted(launched)
    elif session.config.getoption("--every-cuda-kernel") and idle:
        print(f"\nThese CUDA kernels never ran in the emulator: {', '.join(sorted(idle))}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@functools.cache
def _gpu_present():
    try:
        return bool(choose_device("cuda"))
    except DeviceError:
        return False


def pytest_generate_tests(metafunc):
    for fixture in {"device", "gpu"}.intersection(metafunc.fixturenames):
        asked = metafunc.config.getoption("--devices")
        names = asked.split(",") if asked else ["cpu", "emulated"] + ["gpu"] * _gpu_present()
        names = [name for name in names if name != "cpu" or fixture == "device"]
        devices = [pytest.param(name, marks=[pytest.mark.gpu] * (name == "gpu")) for name in names]
        metafunc.parametrize(fixture, devices, indirect=True)


def _device(request):
    if request.param != "emulated":
        device = choose_device({"cpu": "cpu", "gpu": "cuda"}[request.param])
        request.addfinalizer(lambda: _leave_if_broken(device, request.config))
        return device
    if not shutil.which("g++") and not request.config.getoption("--devices"):
        pytest.skip("the CUDA emulator needs g++")
    return emulator.emulated_gpu()


def _leave_if_broken(device, config):
    """After an illegal access, every later use of the GPU in this process would fail too."""
    try:
        device.synchronize()
    except RuntimeError as error:
        if hasattr(config, "workerinput"):
            os._exit(1)  # xdist names the test, and starts another worker.
        pytest.exit(f"the GPU no longer works: {error}", pytest.ExitCode.TESTS_FAILED)


@pytest.fixture
def device(request):
    """Each device in turn, to be passed as `device=`."""
    return _device(request)


@pytest.fixture
def gpu(request):
    """As `device`, without the CPU."""
    return _device(request)


@pytest.fixture
def emulated_cuda(monkeypatch):
    """Makes the names "cuda", "cuda:1" and "cuda:all" mean two emulated GPUs."""
    if not shutil.which("g++"):
        pytest.skip("the CUDA emulator needs g++")
    emulator.install(monkeypatch.setattr)


@pytest.fixture(scope="session")
def data():
    """The folder of real sequences."""
    if not os.environ.get("GPUKERN_DATA"):
        pytest.skip("GPUKERN_DATA is not set")
    return Path(os.environ["GPUKERN_DATA"]).resolve()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder. The result has .exit_code, .stdout and .stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda *words, input=None: CliRunner().invoke(main, list(map(str, words)), input, catch_exceptions=False)


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "file"

    return write
