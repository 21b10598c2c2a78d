"""Benchmarks beside the fastest peers. Run one from the checkout, as `python -m scripts.benchmarks.strings`.

Each module that has GPU work offers `gpu_rows(device) -> Iterator[Row]` to `scripts/gpu_check.py`.
"""

import os

# These settings hold NumPy's BLAS back, and so would flatter gpukern beside its peers.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
