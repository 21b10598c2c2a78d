"""Any matrix that is made tile by tile: tiling, devices and where the result goes."""

from gpukern.jobs.choice import choose_output
from gpukern.jobs.matrix import TiledMatrix, TileMaker

__all__ = ["TileMaker", "TiledMatrix", "choose_output"]
