"""Exact string-kernel matrices and batched hidden Markov models, on CUDA and the CPU."""

import lazy_loader

from gpukern.process import forks as _forks  # noqa: F401  # It keeps a fork out of the imports that follow.

# The public names are listed in __init__.pyi and imported on first use, which keeps start-up quick.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# `plot` needs an extra, so neither `import *` nor a walk over the attributes may reach it.
__all__ = [name for name in _names if name != "plot"]


def __dir__() -> list[str]:
    return __all__
