"""Benchmarks beside the fastest peers. Run one from the checkout, as `python -m scripts.benchmarks.strings`.

Each module that has GPU work offers `gpu_rows(device, scale) -> Iterator[Row]`, most important first, which
`scripts/gpu_check.py` runs. A scale below 1 shrinks the jobs.
"""

import os

# These settings hold NumPy's BLAS back, and so would flatter gpukern beside its peers.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
