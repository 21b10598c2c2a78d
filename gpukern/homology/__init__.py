"""Searching proteins with HMMER's profiles: our filters discard most pairs, and HMMER scores the rest."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
