"""The program's entry point."""

import atexit
import gc
import os

from gpukern.process import end_on_signals, spare_address_space, usable_cores


def run() -> None:
    spare_address_space()
    end_on_signals()
    os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))  # BLAS knows nothing of quotas.
    # Importing Numba makes so many objects that collecting them, then and at exit, is a third of a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from gpukern.cli import main

    main(prog_name="gpukern")


if __name__ == "__main__":
    run()
