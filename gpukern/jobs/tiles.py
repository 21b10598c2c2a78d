"""Cutting a matrix into tiles."""

from typing import NamedTuple


def spans(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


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
    def lower_size(self) -> int:
        """How many of its values lie on or below the matrix's diagonal."""

        def corner(rows: int, columns: int) -> int:
            side = min(rows, columns)
            return side * (side + 1) // 2 + (rows - side) * columns

        (top, bottom), (left, right) = ((span.start, span.stop) for span in self)
        return corner(bottom, right) - corner(top, right) - corner(bottom, left) + corner(top, left)

    @property
    def mirror(self) -> "Tile":
        return Tile(self.columns, self.rows)

    def cut(self, axis: int, length: int) -> tuple["Tile", "Tile"]:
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
