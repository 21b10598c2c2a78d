"""The dynamic programs of the plain HMM.

graph      the model as lists of edges, and its weights in each semiring
pieces     records cut into pieces
passes     the three operations on one device in one semiring
cuts       finding the values at the cuts
parts      fitting a batch and its results into the device's memory
inference  whole jobs: likelihoods, paths, tables and counts
sweep, smooth, trace   the operations, whose CPU loops are built from `lanes` and `rings`
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
