"""Exact string-kernel matrices and batched hidden Markov models, on CUDA and the CPU."""

import lazy_loader

from gpukern.process import forks as _forks  # noqa: F401  # It keeps a fork out of the imports that follow.

# The public names are listed in __init__.pyi and imported on first use, which keeps start-up quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
