"""One benchmark's rows on the first GPU, as `scripts/gpu_check.py` runs them. It fails if any row does.

python -m scripts.benchmarks.gpu NAME [SCALE]
"""

import importlib
import sys
import warnings

from gpukern import GpukernWarning
from gpukern.devices import choose_device
from scripts.benchmarks import harness

_REHEARSAL = 0.01  # At this scale or less, times mean nothing, and each job is timed once.


def main(name: str, scale: str = "1") -> int:
    warnings.simplefilter("ignore", GpukernWarning)
    harness.repeating = float(scale) > _REHEARSAL
    device = choose_device("cuda")
    try:
        with device.active():
            module = importlib.import_module(f"scripts.benchmarks.{name}")
            rows = harness.print_table(module.gpu_rows(device, float(scale)))
    except ModuleNotFoundError as error:
        print(f"SKIPPED {name}, as {error.name} is not installed")
        return 0
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
