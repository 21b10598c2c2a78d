"""Device arrays that, like CuPy's, do not mix with host arrays or with those of another GPU."""

from types import SimpleNamespace

import numpy as np

from tests.emulator import streams
from tests.emulator.storage import KernelFault, current, device_block, memory

__all__ = ["allocate", "copy_in", "memory", "ndarray", "on_device"]

_SCANS = {"accumulate", "cumprod", "cumsum", "cumulative_sum", "flatnonzero", "nancumsum", "nonzero"}
_UFUNC_METHODS = {"reduce": (np.add, np.multiply), "accumulate": (np.add, np.multiply), "reduceat": (np.add,)}


def allocate(shape, dtype):
    shape = np.broadcast_shapes(shape)
    n_bytes = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    return ndarray(device_block(n_bytes).view(dtype).reshape(shape), current.index)


def copy_in(values):
    array = allocate(values.shape, values.dtype)
    array.values[...] = values
    return array


def _unwrap(value, inputs):
    if isinstance(value, ndarray):
        if value.device.id != current.index:
            raise ValueError(f"the array is on GPU {value.device.id}, but GPU {current.index} is current")
        inputs.append(value)
        return value.values
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item, inputs) for item in value)
    return value


def _wrap(result, inputs):
    if isinstance(result, np.ndarray | np.generic):
        result = np.asarray(result)
        is_view = any(np.may_share_memory(result, array.values) for array in inputs)
        return ndarray(result, current.index) if is_view else copy_in(result)
    if isinstance(result, tuple | list):
        items = [_wrap(item, inputs) for item in result]
        return items if isinstance(result, list) else tuple(items)
    return result


def _makes_a_view(function, args):
    """Whether the call leaves the device alone."""
    if function is np.ndarray.__getitem__:
        return isinstance(args[1], slice)
    return function is np.ndarray.view or (function is np.ndarray.reshape and args[0].flags.c_contiguous)


def _refuse_what_cupy_cannot_do(function, args, kwargs):
    name, ufunc = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(ufunc, np.ufunc) and name in _UFUNC_METHODS and ufunc not in _UFUNC_METHODS[name]:
        raise NotImplementedError(f"CuPy has no {ufunc.__name__}.{name}")
    if unknown := kwargs.keys() & {"where", "initial"}:
        raise TypeError(f"CuPy's {name} takes no {unknown.pop()}")
    if name in _SCANS and args[0].size > memory.longest_scan:
        raise KernelFault(f"{name} of {args[0].size:,} elements wraps around CuPy's 32-bit indices")


def on_device(function):
    """A NumPy function as CuPy offers it."""

    def call(*args, **kwargs):
        inputs = []
        _refuse_what_cupy_cannot_do(function, args, kwargs)
        if not _makes_a_view(function, args):
            streams.current_stream().start_work()
        result = function(*_unwrap(args, inputs), **{k: _unwrap(v, inputs) for k, v in kwargs.items()})
        return _wrap(result, inputs)

    if isinstance(function, np.ufunc):
        vars(call).update({name: on_device(getattr(function, name)) for name in ("at", "outer", *_UFUNC_METHODS)})
    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values, index):
        self.values = values
        self.device = SimpleNamespace(id=index)
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if any(isinstance(argument, tuple | list) for argument in args):
            return NotImplemented
        return on_device(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return on_device(function)(*args, **kwargs)

    @property
    def __cuda_array_interface__(self):
        streams.main[self.device.id].synchronize()
        return self.values.__array_interface__

    def __getattr__(self, name):
        if name.startswith("_") or name in ("values", "ctypes"):
            raise AttributeError(name)
        found = getattr(self.values, name)
        if name == "T":
            return ndarray(found, self.device.id)
        return (lambda *a, **k: on_device(getattr(np.ndarray, name))(self, *a, **k)) if callable(found) else found

    def __getitem__(self, key):
        return on_device(np.ndarray.__getitem__)(self, _index(key))

    def __setitem__(self, key, value):
        on_device(np.ndarray.__setitem__)(self, key := _index(key), value)
        indices = key if isinstance(key, tuple) else [key]
        if isinstance(value, ndarray) and any(isinstance(index, ndarray) for index in indices):
            kept = self.values[_unwrap(key, [])]
            if not np.array_equal(kept, np.broadcast_to(value.values.astype(self.dtype), kept.shape), equal_nan=True):
                raise KernelFault("different values went to one place, and CuPy may keep any of them")

    def __len__(self):
        return len(self.values)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def get(self, stream=None, out=None, blocking=True):
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert out.shape == self.shape and out.dtype == self.dtype and out.flags.c_contiguous
        stream = stream or streams.main[self.device.id]
        stream.download(self.values, out, blocking)
        return out

    def set(self, array):
        assert array.shape == self.shape and array.dtype == self.dtype and self.flags.c_contiguous
        streams.current_stream().upload(array, self.values)


def _index(key):
    """CuPy takes host arrays as indices."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return copy_in(key) if isinstance(key, np.ndarray) else key
