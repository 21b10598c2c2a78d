"""Emission families: what a state emits, and how likely each state makes each position of a batch.

family         the class behind which a model sees them all
categorical    symbols, perhaps given those before
numeric        what the families over tracks of numbers share; `moments` has their sufficient statistics
gaussian, discrete, precomputed     those families
clusters       k-means, by which they start from data

emitted        a batch's emissions as the engines take them: a `Table` to look up, or `Rows` that are computed
*_loop         the two operations behind `Rows`. CUDA's are kernels_cuda/emission_*.
lanes          the same arithmetic inside the plain engine's CPU loops, which `InLanes` stands for
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
