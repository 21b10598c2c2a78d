"""Pictures. Each function draws on `ax`, or on a new figure, and returns the Matplotlib axes."""

from importlib.util import find_spec

import lazy_loader

from gpukern.errors import GpukernError

if find_spec("matplotlib") is None:
    raise GpukernError("pictures need Matplotlib: install gpukern with its plot extra, as in pip install '.[plot]'")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
