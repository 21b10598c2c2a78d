"""A matrix as a Zarr array, with a chunk for each cell."""

import contextlib
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec
from zarr.storage import MemoryStore

from gpukern.devices import CpuDevice, Device
from gpukern.errors import InputError
from gpukern.formats import MATRIX_FORMAT, copy_permissions
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.outputs.blocks import Rectangle
from gpukern.jobs.outputs.disk import DiskOutput
from gpukern.jobs.outputs.resume import flush
from gpukern.jobs.storing import ArrayWriter
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker

_BLOSC_HEADER = 16  # Bytes, of which the last four hold the chunk's length.
_SAMPLE_SIDE = 256
_FLUSHES_AT_ONCE = 16  # A file system serves simultaneous flushes together.


def _new_array(store: Any, shape: tuple[int, int], side: int, dtype: np.dtype) -> Any:
    return zarr.create_array(
        store, shape=shape, dtype=dtype, chunks=(min(side, shape[0]), min(side, shape[1])), fill_value=0,
        compressors=BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), dimension_names=("row", "column"),
    )  # fmt: skip


def _is_whole(chunk: Path) -> bool:
    """Whether a chunk is there, with the length that its Blosc header gives."""
    try:
        with open(chunk, "rb", buffering=0) as file:
            return _BLOSC_HEADER <= int.from_bytes(file.read(_BLOSC_HEADER)[12:], "little") == file.seek(0, os.SEEK_END)
    except OSError:
        return False


def write_chunks(draft: Path, rectangles: list[Rectangle]) -> None:
    """Write whole chunks, and wait until they are on the disk. Each appears at once, so rewriting is safe."""
    stored: Any = zarr.open_array(draft, mode="r+")
    # Chunks of zeros are stored too, so that a missing chunk always means a lost one.
    array = zarr.Array(zarr.AsyncArray(stored.metadata, stored.store_path, {"write_empty_chunks": True}))
    for tile, values in rectangles:
        array[tuple(tile)] = values
    grid = Grid(stored.shape, lower=False)
    cells = [[range(span.start, span.stop) for span in grid.cells(tile)] for tile, _ in rectangles]
    chunks = [draft / f"c/{row}/{column}" for rows, columns in cells for row in rows for column in columns]
    CpuDevice(_FLUSHES_AT_ONCE).each(flush, [*chunks, *{chunk.parent for chunk in chunks}, draft / "c"])


class ZarrArray(DiskOutput):
    best_compression = 256  # LZ4 spends at least a byte on every 255.

    def _check_replaceable(self) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            if not any(self.target.iterdir()):
                return
            ours = json.loads((self.target / "zarr.json").read_bytes())["attributes"]["gpukern"]
            if MATRIX_FORMAT.upgraded(ours) and set(os.listdir(self.target)) <= {"zarr.json", "c"}:
                return
        raise InputError(
            f"cannot write {self.name}: it exists, and is not just a matrix from this version of gpukern; "
            "remove it, or choose another name"
        )

    def _likely_bytes(self, matrix: TiledMatrix, device: Device) -> int:
        """An estimate, from how well the bottom left corner compresses."""
        n_rows, n_columns = matrix.shape
        corner = Tile(slice(max(0, n_rows - _SAMPLE_SIDE), n_rows), slice(0, min(_SAMPLE_SIDE, n_columns)))
        values = np.empty(corner.shape, matrix.dtype)
        Worker(matrix, device).scan(corner, ArrayWriter(corner, values))
        array = _new_array(MemoryStore(), corner.shape, _SAMPLE_SIDE, matrix.dtype)
        empty = array.nbytes_stored()
        array[:] = values
        return (array.nbytes_stored() - empty) * math.prod(matrix.shape) // corner.size

    def _create(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> None:
        _new_array(draft, matrix.shape, grid.side, matrix.dtype)
        flush(draft / "zarr.json")

    def _intact(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> np.ndarray:
        present = np.zeros_like(grid.needed())
        with contextlib.suppress(OSError, ValueError):
            json.loads((draft / "zarr.json").read_bytes())
            for row, column in np.ndindex(present.shape):
                present[row, column] = _is_whole(draft / f"c/{row}/{column}")
        return present

    def _write(self, draft: Path, matrix: TiledMatrix, rectangles: list[Rectangle]) -> None:
        write_chunks(draft, rectangles)

    def _publish(self, draft: Path, matrix: TiledMatrix) -> None:
        if not self._intact(draft, matrix, Grid(matrix.shape, lower=False)).all():
            raise OSError(f"some chunks that were written are missing or cut in {draft}")
        rows, columns = matrix.inputs()
        about = {**MATRIX_FORMAT.stamp, **json.loads(json.dumps(matrix.parameters(), default=float))}
        zarr.open_array(draft, mode="r+").update_attributes(
            {"gpukern": about, "row_names": rows.names, "column_names": columns.names}
        )
        flush(draft / "zarr.json")
        for unfinished in list(draft.rglob("*.partial")):  # Zarr's own temporary files, from a kill.
            unfinished.unlink(missing_ok=True)
        if self.target.exists():
            self._check_replaceable()
            copy_permissions(self.target, draft)
            self.target.rename(draft.with_name(f"replaced-{os.urandom(4).hex()}"))
        draft.rename(self.target)

    def _result(self) -> Any:
        return zarr.open_array(self.target, mode="r")
