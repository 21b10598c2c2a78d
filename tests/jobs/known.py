"""A matrix whose values are known beforehand, and which notes the tiles that are asked of it."""

import numpy as np

from gpukern.jobs import Tile, TiledMatrix, TileMaker
from gpukern.sequences import DNA, Sequences


class Known(TiledMatrix):
    dtype = np.dtype(np.int64)

    def __init__(self, rows, columns=None, width=24, axis=1, seconds=np.inf, seed=0, most=1000):
        """It is symmetric without `columns`. With `seconds=0`, a .npy file is written as whole rows."""
        self.shape, self.symmetric = (rows, columns or rows), columns is None
        self.width, self.axis, self.seconds, self.seed = width, axis or self.symmetric, seconds, seed
        values = np.random.default_rng(seed).integers(-most // 4, most, self.shape, np.int32)
        self.values = np.tril(values) + np.tril(values, -1).T if self.symmetric else values
        self.asked = []
        self.before_tile = lambda: None

    def on(self, device):
        return _Tiles(self, device)

    def parameters(self):
        return {"seed": self.seed}

    def inputs(self):
        return tuple(Sequences(np.zeros(n, np.uint8), np.arange(n + 1), DNA) for n in self.shape)

    def work(self):
        return sum(tile.size for _, tile in self.asked)


class _Tiles(TileMaker):
    def __init__(self, matrix, device):
        self.matrix, self.device, self.seconds = matrix, device, matrix.seconds
        self.strip_axis, self.strip_width = int(matrix.axis), matrix.width

    def sums(self, rows, columns, lower):
        self.matrix.before_tile()
        values = self.matrix.values[rows, columns].copy()
        if lower:
            values[~np.tri(*values.shape, rows.start - columns.start, dtype=bool)] = 10**9
        sums = self.device.upload(values)
        self.matrix.asked.append((self.device.name, Tile(rows, columns)))
        return sums
