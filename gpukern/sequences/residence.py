"""Batches that stay on a GPU, and the arrays of other libraries that are there already."""

from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, DeviceLike, choose_device
from gpukern.errors import InputError

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13


@dataclass(frozen=True, eq=False)
class Residence:
    """The GPU on which a batch stays, with what jobs have put there and worked out. Pickling leaves it behind."""

    device: Device
    source: Array  # The batch's codes or values. A batch with any others has no claim to what is kept here.
    keeps_results: bool = False
    prepared: dict[Any, Any] = field(default_factory=dict)
    _copies: dict[int, tuple[Array, Array]] = field(default_factory=dict)  # By id, which holding the array reserves.

    @classmethod
    def on(cls, device: DeviceLike, source: Array) -> "Residence | None":
        """With `source` uploaded. The CPU needs none."""
        if (chosen := choose_device(device)).kind == "cpu":
            return None
        residence = cls(chosen, source)
        residence.copy_of(source)
        return residence

    def copy_of(self, array: Array) -> Array:
        """The array on the GPU, to which it goes only once."""
        if id(array) not in self._copies:
            self._copies[id(array)] = array, self.device.upload(array)
        return self._copies[id(array)][1]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def gpu_of(records: Any) -> Device | None:
    """The GPU that holds an array, or the first in a list, a dict or a batch. None if it is on the host."""
    index = _gpu_index(_first_array(records))
    return None if index is None else choose_device(f"cuda:{index}")


def native(records: Any) -> Any:
    """The records with arrays that speak DLPack as CuPy's or NumPy's, which share their memory."""
    return _each_array(_shared, records) if _is_foreign(_first_array(records)) else records


def on_host(records: Any) -> Any:
    """The records, with a copy on the host of each array that is on a GPU."""
    if _gpu_index(_first_array(records := native(records))) is None:
        return records
    return _each_array(lambda array: array if _gpu_index(array) is None else array.get(), records)


def _first_array(records: Any) -> Any:
    if isinstance(records, dict | list | tuple):
        return next(iter(records.values() if isinstance(records, dict) else records), None)
    return getattr(records, "values", None) if is_dataclass(records) else records


def _gpu_index(array: Any) -> int | None:
    if _is_cupy(array):
        return array.device.id
    kind, index = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, 0)
    return int(index) if kind in (_DLPACK_CUDA, _DLPACK_MANAGED) else None


def _is_cupy(array: Any) -> bool:
    return hasattr(type(array), "__cuda_array_interface__") and hasattr(array, "get")


def _is_foreign(array: Any) -> bool:
    """Whether only DLPack leads to the array's values."""
    is_usable = _is_cupy(array) or (hasattr(array, "__array__") and _gpu_index(array) is None)
    return hasattr(array, "__dlpack__") and not is_usable


def _shared(array: Any) -> Any:
    if not _is_foreign(array):
        return array
    try:
        if (gpu := gpu_of(array)) is None:
            return np.from_dlpack(array)
        with gpu.active():
            return gpu.xp.from_dlpack(array)
    except BufferError as error:  # Such as a tensor that requires gradients.
        raise InputError(f"the array cannot be shared: {error}") from error


def _each_array(convert: Callable[[Any], Any], records: Any) -> Any:
    if isinstance(records, list | tuple):
        return list(map(convert, records))
    if isinstance(records, dict):
        return {name: convert(record) for name, record in records.items()}
    if is_dataclass(records) and not isinstance(records, type) and hasattr(records, "values"):
        return records if (values := convert(records.values)) is records.values else replace(records, values=values)
    return convert(records)
