"""The program's entry point."""

import atexit
import gc

from gpukern.cli import main


def run() -> None:
    # Importing Numba makes so many objects that collecting them, then and at exit, is a third of a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main(prog_name="gpukern")


if __name__ == "__main__":
    run()
