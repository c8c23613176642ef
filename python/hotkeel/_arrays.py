"""Taking any array in, and the conversions that `_core.take` leaves to Python.

A function on arrays is written as:

    x = take(x, "x")                                  # An Array: .dtype, .shape, .size, .device.
    out = x.empty(x.shape, x.dtype)                   # Or take_output(out, "out", x.shape, x.dtype).
    _core.something(x, out)
    return out.result()                               # Of the caller's kind.
"""

import datetime
import numbers
import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotkeel import _core, _dtypes, _times
from hotkeel._core import Array, take, take_output
from hotkeel._kinds import FOREIGN, NUMPY, STORAGE, Kind, has_own_kind, is_on_gpu, kind_of

__all__ = ["AnyArray", "Array", "ArrayLike", "sync", "take", "take_output"]

ArrayLike: TypeAlias = object
"""An array of NumPy, PyTorch, CuPy or JAX, anything with DLPack, a buffer or `__array__`, or nested lists."""

AnyArray: TypeAlias = Any
"""An array of the same library as the input, on its device."""

_OWN_DTYPES = (*_dtypes.NUMBERS, "bool")
_SCALARS = (int, float, datetime.date, np.generic)


def host_copy(array: Array) -> Array:
    """A copy whose result is NumPy's."""
    return _core.empty((0,), "bool").copy_of(array)


def broadcast(given: tuple[ArrayLike, ArrayLike], taken: tuple[Array, Array], names: tuple[str, str]) -> Any:
    """Two arguments as arrays of one shape, device and library: that of one on a GPU, else of one that is not NumPy."""
    try:
        np.broadcast_shapes(taken[0].shape, taken[1].shape)
    except ValueError:
        raise ValueError(
            f"{names[1]} has shape {taken[1].shape}; expected {taken[0].shape}, as {names[0]} has"
        ) from None
    ranks = [(array.device != "cpu", has_own_kind(value)) for array, value in zip(taken, given, strict=True)]
    like = taken[ranks.index(max(ranks))]
    first, second = (like.copy_of(array).result() for array in taken)
    return kind_of(type(first)).broadcast(first, second)


def sync(array: ArrayLike) -> None:
    """Waits for the current stream of `array`'s library, on its device.

    Raises ValueError if an array function on that GPU has met bad input since the last report.
    """
    take(array, "array").wait()


def is_frame(value: object) -> bool:
    """Whether this is a table of columns, as pandas and Polars have."""
    own_type = type(value)
    return own_type is not np.ndarray and hasattr(own_type, "columns") and hasattr(own_type, "__array__")


def frame_columns(frame: Any) -> list[Any]:
    if hasattr(type(frame), "iloc"):
        return [frame.iloc[:, i] for i in range(frame.shape[1])]
    return list(frame.get_columns() if hasattr(type(frame), "get_columns") else frame.columns)


def _type_name(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _expected(dtype: str | None) -> str:
    if dtype is None:
        return f"expected one of {', '.join(_OWN_DTYPES)}"
    return "expected bytes or str" if dtype == "bytes" else f"expected {dtype}"


def _plain_item(item: Any, name: str, dtype: str | None, rule: int) -> object:
    if dtype == "bytes":
        if isinstance(item, bytes | str):
            return item
        if isinstance(item, bytearray | memoryview):
            return bytes(item)
    elif isinstance(item, int):
        return item
    elif isinstance(item, float):
        return float(item)
    elif isinstance(item, datetime.date) and dtype == "int64":
        return _times.from_date(item, name)
    elif isinstance(item, np.generic):
        if item.dtype.kind in "biu" or (_dtypes.name_of(item.dtype) in _dtypes.FLOATS and rule != _core.KEYS):
            return item.item()
        if not isinstance(item, str | bytes):
            return take(np.asarray(item), name, dtype, rule).result().item()
    elif isinstance(item, numbers.Integral):
        return operator.index(item)
    raise TypeError(f"{name} has {_type_name(item)}; {_expected(dtype)}")


def _plain(value: Any, name: str, dtype: str | None, rule: int, depth: int = 0) -> object:
    """Nested lists of Python's own numbers or strings, which `take` reads by itself."""
    if isinstance(value, list | tuple):
        if depth == _core.MAX_AXES:
            raise ValueError(f"{name} has more than {_core.MAX_AXES} axes")
        return [_plain(item, name, dtype, rule, depth + 1) for item in value]
    if isinstance(value, _SCALARS) or not hasattr(type(value), "__array__"):
        return _plain_item(value, name, dtype, rule)
    return take(value, name, dtype, rule).result() if dtype == "bytes" else _on_host(value, name, dtype, rule).tolist()


def _has_axes(value: object) -> bool:
    return bool(getattr(value, "ndim", 0))


def _are_alike(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether these are NumPy's scalars or arrays of one dtype and shape, which it can join without changing any."""
    item_type = type(items[0])
    return (
        (item_type is np.ndarray or issubclass(item_type, np.generic))
        and items[0].dtype.kind in "biufM"
        and all(len(set(map(operator.attrgetter(trait), items))) == 1 for trait in ("__class__", "dtype", "shape"))
    )


def _from_lists(value: Any, name: str, dtype: str | None, rule: int) -> Array:
    if dtype != "bytes" and isinstance(value, list | tuple) and value:
        if len(value) > 1 and _are_alike(value):
            return take(np.array(value, value[0].dtype), name, dtype, rule)
        if all(map(_has_axes, value)):
            return _stack(value, 0, name, dtype, rule)
    plain = _plain(value, name, dtype, rule)
    if dtype is None:
        try:
            guessed = np.array(plain).dtype.name
        except ValueError:
            guessed = "ragged"
        dtype = guessed if guessed in _OWN_DTYPES else "float64"
    return take(plain, name, dtype, rule)


def _on_host(value: object, name: str, dtype: str | None, rule: int) -> NDArray[Any]:
    host: NDArray[Any] = host_copy(take(value, name, dtype, rule)).result()
    return host


def _stack(parts: Any, axis: int, name: str, dtype: str | None, rule: int) -> Array:
    """Converts each part by itself: a common dtype would round large integers that sit beside floats."""
    arrays = [_on_host(part, name, dtype, rule) for part in parts]
    if len({array.shape for array in arrays}) != 1:
        raise ValueError(f"{name} is ragged or has no columns; expected parts of one shape")
    if dtype is None and len({array.dtype for array in arrays}) > 1:
        return _stack(arrays, axis, name, np.result_type(*arrays).name, rule)
    return take(np.stack(arrays, axis), name, dtype, rule)


def _holds_integers(dtype: Any) -> bool:
    return "int" in str(getattr(getattr(dtype, "categories", None), "dtype", dtype)).lower()


def as_numpy(value: Any, name: str) -> NDArray[Any]:
    """A column, a buffer or a host array of another library as NumPy's, with its values unchanged."""
    if hasattr(type(value), "mask") and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; expected them to be filled or dropped")
    if hasattr(type(value), "__dlpack__") and not hasattr(type(value), "__array__"):
        return np.from_dlpack(value)
    own_dtype: Any = getattr(value, "dtype", None)
    try:
        array = np.asarray(value, own_dtype.base if getattr(own_dtype, "tz", None) else None)
    except (MemoryError, TypeError, ValueError):
        raise
    except Exception as refusal:  # Libraries have exceptions of their own.
        cause = str(refusal).partition("\n")[0]  # PyTorch goes on with a backtrace.
        raise ValueError(f"{name} cannot be read as an array: {cause}") from refusal
    if array.dtype.kind == "f" and _holds_integers(own_dtype) and (abs(array) >= 2**53).any():
        raise ValueError(f"{name} has missing values, which make its large integers lose digits; expected none")
    return array


def _view(value: object, name: str) -> Array:
    array = _core.view(value)
    if array is None:
        raise ValueError(
            f"{name} cannot be read; expected a dense array of at most {_core.MAX_AXES} axes, "
            "on the CPU or on a CUDA GPU, and contiguous unless its library is PyTorch, CuPy or JAX"
        )
    return array


def _check_source(source: str, size: int, name: str, dtype: str | None, rule: int) -> None:
    known = source in _OWN_DTYPES or (dtype is not None and source in _dtypes.WIDENED)
    if not known or dtype == "bytes":
        raise TypeError(f"{name} has dtype {source}; {_expected(dtype)}")
    if rule == _core.KEYS and size and source in _dtypes.FLOATS and dtype in _dtypes.INTEGERS:
        raise TypeError(f"{name} has dtype {source}; expected {dtype}, since floats are never integer keys")


def _checked(array: Array, name: str, dtype: str | None, rule: int) -> Array:
    _check_source(array.dtype, array.size, name, dtype, rule)
    return array if dtype is None or dtype == array.dtype else array.converted(name, dtype, rule)


def _from_numbers(value: Any, kind: Kind, name: str, dtype: str | None, rule: int) -> Array:
    source = _dtypes.name_of(value.dtype)
    _check_source(source, 0 not in value.shape, name, dtype, rule)
    target = dtype or source
    rounds = rule == _core.ROUNDED and source in _dtypes.FLOATS and target in _dtypes.FLOATS
    if (rounds or _dtypes.always_fits(source, target)) and (target != "bfloat16" or kind.has_bfloat16):
        return _view(kind.packed(value, target), name)
    readable = "float32" if source == "bfloat16" else _dtypes.WIDENED.get(source, source)
    array = _core.view(value) if readable == source else None
    return (array or _view(kind.packed(value, readable), name)).converted(name, target, rule)


def _from_numpy(value: NDArray[Any], name: str, dtype: str | None, rule: int) -> Array:
    if value.dtype.kind == "M" and dtype == "int64":
        return take(_times.from_datetime64(value, name), name)
    if value.size == 0 and (dtype == "bytes" or value.dtype.kind in "OSUT"):
        return _core.empty(value.shape, dtype or "float64")
    if value.dtype.kind == "O" or (dtype == "bytes" and value.dtype.kind in "SUT"):
        return take(value.tolist(), name, dtype, rule)
    return _from_numbers(value, NUMPY, name, dtype, rule)


def _from_foreign(value: Any, name: str, dtype: str | None, rule: int) -> Array:
    if isinstance(value, Array):
        return _checked(value, name, dtype, rule)
    if isinstance(value, str | bytes) or (dtype == "bytes" and isinstance(value, bytearray | memoryview)):
        raise TypeError(f"{name} is a bare string; expected a list or an array")
    if isinstance(value, range):
        return take(list(value), name, dtype, rule)
    if isinstance(value, list | tuple | numbers.Integral | float | datetime.date) and not isinstance(value, np.generic):
        return _from_lists(value, name, dtype, rule)
    if is_frame(value) and dtype != "bytes":
        return _stack(frame_columns(value), -1, name, dtype, rule)
    if is_on_gpu(value):
        return _checked(_view(value, name), name, dtype, rule)
    if not hasattr(type(value), "__array__"):
        if array := _core.view(value):
            return _checked(array, name, dtype, rule)
        if FOREIGN.export(value) is None:
            raise TypeError(f"{name} is {_type_name(value)}; expected an array or a list")
    return take(as_numpy(value, name), name, dtype, rule)


def _convert(value: Any, name: str, dtype: str | None, rule: int) -> Array:
    kind = kind_of(type(value))
    try:
        if kind is FOREIGN:
            return _from_foreign(value, name, dtype, rule)
        if kind is NUMPY:
            return _from_numpy(value, name, dtype, rule)
        return _from_numbers(value, kind, name, dtype, rule)
    except (BufferError, OverflowError, RuntimeError) as refusal:
        raise ValueError(f"{name} cannot be read as an array: {refusal}") from refusal


def _check_output(value: Any, name: str, shape: tuple[int, ...], dtype: str) -> Kind:
    """Says what is wrong with an `out` that cannot be written directly, unless a copy can go there."""
    kind = kind_of(type(value))
    if not kind.mutable:
        raise TypeError(f"{name} is a JAX array, which cannot change; expected an array of NumPy, PyTorch or CuPy")
    array = _core.view(value) if kind is FOREIGN else value
    if array is None:
        raise TypeError(f"{name} is {_type_name(value)}; expected a writable, contiguous array")
    actual = _dtypes.name_of(array.dtype)
    if actual != dtype and (actual, dtype, kind.has_bfloat16) != ("float32", "bfloat16", False):
        raise TypeError(f"{name} has dtype {actual}; expected {dtype}")
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} has shape {tuple(array.shape)}; expected {shape}")
    if not kind.takes_copy(value):
        raise ValueError(f"{name} is read-only, or cannot take a copy; expected a writable array apart from the input")
    return kind


_core.attach(kind_of, _convert, _check_output, NUMPY, np.ndarray, np.empty, STORAGE, int(np.__version__.split(".")[0]))
