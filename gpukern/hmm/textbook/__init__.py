"""What a textbook shows beside the three main algorithms: the Viterbi table, and paths drawn from the posterior."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
