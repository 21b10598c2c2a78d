"""Rectangular parts of a matrix."""

from typing import NamedTuple


class Strips(NamedTuple):
    """The runs of `width` columns, or of rows if `axis` is 0, whose tiles share an index."""

    axis: int
    width: int


class Tile(NamedTuple):
    rows: slice
    columns: slice

    @classmethod
    def whole(cls, shape: tuple[int, int]) -> "Tile":
        return cls(slice(0, shape[0]), slice(0, shape[1]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def mirror(self) -> "Tile":
        return Tile(self.columns, self.rows)

    def n_computed(self, lower: bool) -> int:
        """Its number of values; with `lower`, of those on or below the matrix's diagonal."""

        def in_corner(rows: int, columns: int) -> int:
            side = min(rows, columns)
            return side * (side + 1) // 2 + (rows - side) * columns if lower else rows * columns

        (top, bottom), (left, right) = ((span.start, span.stop) for span in self)
        return in_corner(bottom, right) - in_corner(top, right) - in_corner(bottom, left) + in_corner(top, left)

    def diagonal(self, lower: bool) -> int:
        """Row i is needed up to column i + this: to the matrix's diagonal with `lower`, and otherwise whole."""
        return self.rows.start - self.columns.start if lower else self.shape[1]

    def from_diagonal(self) -> "Tile":
        """Without the rows that lie wholly above the matrix's diagonal."""
        return Tile(slice(max(self.rows.start, self.columns.start), self.rows.stop), self.columns)

    def split(self, axis: int, length: int) -> tuple["Tile", "Tile"]:
        """The first `length` rows or columns, and the rest."""
        start, stop = self[axis].start, self[axis].stop
        first, rest = slice(start, start + length), slice(start + length, stop)
        if axis:
            return Tile(self.rows, first), Tile(self.rows, rest)
        return Tile(first, self.columns), Tile(rest, self.columns)

    def within(self, outer: "Tile") -> tuple[slice, ...]:
        """Its place in an array that holds `outer`."""
        return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(self, outer, strict=True))

    def moved_into(self, outer: "Tile") -> "Tile":
        """The opposite of `within`."""
        return Tile(*(slice(a.start + b.start, a.stop + b.start) for a, b in zip(self, outer, strict=True)))
