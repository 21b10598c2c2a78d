"""What each letter adds to a score, and what changing it would do.

Both are *letter sums*: for a position p of a record and a letter x, a sum over the record's windows that cover p and
over the support's windows. What a pair of windows adds depends on whether the support's has x there, and on the number
g of their mismatches in the other columns. A `Rule` states those amounts. The sums come from tables of all possible
windows, at a cost that does not grow with the support, or else from the pairs of windows that are near each other.
An RBF weighs the support anew for each record, so it takes those pairs, or each window's possible neighbours.

shares.py and effects.py give the results, and sums.py chooses among tables.py, pairs.py and neighbors.py. Effects also
need each variant's norm (norms.py) and, for an RBF, its value with each of the support (rbf_effects.py).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
