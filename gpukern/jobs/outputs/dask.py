"""Computing a Zarr array on a Dask cluster. Dask schedules the blocks, and runs again those of a lost worker."""

import contextlib
import hashlib
import math
import pickle
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from gpukern.devices import CpuDevice, Device, DeviceLike, Estimate, choose_devices
from gpukern.errors import DeviceError, InputError
from gpukern.formats import FilePath
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.outputs.blocks import BlockBuffer, block_values, covered_by
from gpukern.jobs.outputs.resume import Journal
from gpukern.jobs.outputs.zarr import ZarrArray, write_chunks
from gpukern.jobs.tiles import Strips, Tile
from gpukern.jobs.worker import Worker
from gpukern.report import counted, logger, progress

try:
    import distributed
except ImportError as error:
    raise DeviceError("a cluster needs Dask; install gpukern with its dask extra: pip install '.[dask]'") from error


def _source_digest() -> bytes:
    """What a client and its workers must agree on. Other code could read the same job as another matrix."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


class _Shipment:
    """The job, as one value that Dask copies to each worker that needs it. There it is unpacked once."""

    def __init__(self, packed: bytes, source: bytes, device: str, threads: int | None) -> None:
        self._fields, self._lock = (packed, source, device, threads), threading.Lock()
        self._idle: SimpleQueue[Worker] | None = None
        self.most_values, self.buffers = 0, defaultdict[int, BlockBuffer](BlockBuffer)  # One for each thread.

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shipment, self._fields

    def __sizeof__(self) -> int:
        return len(self._fields[0])

    def _unpack(self) -> SimpleQueue[Worker]:
        (packed, source, device, threads), process = self._fields, distributed.get_worker()
        if source != _source_digest():
            raise DeviceError(f"the worker at {process.address} has another version of gpukern; install this one there")
        matrix = pickle.loads(packed)
        devices, n_tasks = choose_devices(device, threads or 1, math.inf), process.state.nthreads
        idle = SimpleQueue[Worker]()
        # Each of Dask's threads has the CPU for itself, but they take turns on a GPU.
        for chosen in devices * n_tasks if devices == [devices[0].host] else devices:
            idle.put(Worker(matrix, chosen))
        # Dask pauses a worker that nears its limit.
        free = min(devices[0].host.free_memory(), (process.memory_manager.memory_limit or math.inf) / 2)
        self.most_values = block_values(Grid(matrix.shape, matrix.symmetric), matrix.dtype, int(free), n_tasks)
        return idle

    @contextlib.contextmanager
    def worker(self) -> Iterator[Worker]:
        with self._lock:
            self._idle = self._idle or self._unpack()
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)


def _preferences(shipment: _Shipment) -> tuple[Strips, int]:
    """A worker's strips, and the most values in one of its blocks."""
    with shipment.worker() as worker:
        return worker.strips, shipment.most_values


def _write_block(corners: tuple[int, int, int, int], shipment: _Shipment, draft: str) -> None:
    if not Path(draft).is_dir():
        raise InputError(
            f"the worker at {distributed.get_worker().address} cannot see {draft}; the output must be on a file "
            "system that all workers share, under the same path"
        )
    with shipment.worker() as worker:
        block = Tile(slice(*corners[:2]), slice(*corners[2:]))
        rectangles = shipment.buffers[threading.get_ident()].compute(worker, block, worker.matrix.symmetric)
    write_chunks(Path(draft), rectangles)


class ClusterArray(ZarrArray):
    """`client` is a Dask client, or a scheduler's address."""

    def __init__(self, path: FilePath, reopen: bool, client: Any) -> None:
        if not isinstance(client, str | distributed.Client):
            raise InputError(f"client must be a Dask client or a scheduler's address, not {type(client).__name__}")
        super().__init__(path, reopen)
        self.client, self._where = client, "a Dask cluster"

    def choose_devices(self, device: DeviceLike, threads: int | None, seconds: Estimate) -> list[Device]:
        """The workers choose theirs. This process needs only its CPU."""
        if not isinstance(device, str):
            raise InputError("on a cluster, give the device by its name, such as auto, cpu or cuda")
        self._choice = device, threads
        return [CpuDevice(threads)]

    def where(self, devices: list[Device]) -> str:
        return self._where

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> Any:
        with _connect(self.client) as self._connected:
            return super().compute(matrix, devices)

    def _fill(self, draft: Path, matrix: TiledMatrix, devices: list[Device], journal: Journal) -> None:
        client, grid = self._connected, Grid(matrix.shape, matrix.symmetric)
        if not client.nthreads():
            logger.info("waiting for a worker to join %s", client.scheduler.address)
        # Unlike scattered data, a task's result can be made again when every worker that held it is lost.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shipment = client.submit(_Shipment, pickle.dumps(matrix), _source_digest(), *self._choice, pure=False)
        waiting: dict[Any, Tile] = {}
        try:
            strips, most_values = client.submit(_preferences, shipment, pure=False).result()
            threads = client.nthreads()
            self._where = f"{counted(len(threads), 'Dask worker')} of {client.scheduler.address}"
            blocks = grid.blocks(grid.pending(journal.done), strips, max(1, sum(threads.values())), most_values)
            corners = [(rows.start, rows.stop, columns.start, columns.stop) for rows, columns in blocks]
            futures = client.map(_write_block, corners, shipment=shipment, draft=str(draft), pure=False)
            waiting = dict(zip(futures, blocks, strict=True))
            with progress(sum(block.n_computed(grid.lower) for block in blocks), "matrix", " values") as bar:
                for future in distributed.as_completed(futures, loop=client.loop):
                    if future.status in ("error", "cancelled"):
                        future.result()
                    future.release()  # Or Dask would do the block again if its worker were lost.
                    journal.record(covered_by(block := waiting.pop(future), grid.lower))
                    bar.update(block.n_computed(grid.lower))
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise DeviceError(
                f"the cluster failed: {error} What is finished is kept; the same job carries on from there"
            ) from error
        finally:
            for future in (*waiting, shipment):
                future.release()


def _connect(client: Any) -> contextlib.AbstractContextManager[Any]:
    if not isinstance(client, str):
        return contextlib.nullcontext(client)
    try:
        return distributed.Client(client, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(f"cannot reach a Dask scheduler at {client}: {error}") from error
