"""What differs between array libraries. None of them is imported until the caller has done so."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hotkeel import _dtypes

_LEGACY_STREAM = 1  # DLPack's name for CUDA's stream 0.
_DLPACK_CUDA_DEVICES = (2, 13)


class Kind:
    """NumPy, and the model for the other libraries."""

    xp: Any = np
    exchange: object = None  # DLPack's C functions, which stand in for `export` and `stream`.
    has_bfloat16 = False  # Without it, its bits sit in a float16 array, and the caller gets float32.
    mutable = True

    def export(self, array: Any) -> object:
        """A DLPack capsule, an object with the buffer protocol, or None."""
        return array

    def stream(self, gpu: int) -> int | None:
        """The library's current stream, or None if calls must finish before they return."""
        return None

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        return np.empty(shape, STORAGE[dtype])

    def packed(self, array: Any, dtype: str) -> Any:
        """A contiguous, aligned copy, cast to `dtype` with no check."""
        with np.errstate(over="ignore"):
            return np.array(array, dtype, order="C")

    def takes_copy(self, array: Any) -> bool:
        """Whether `finish` can copy a result into this `out`."""
        return not isinstance(array, np.ndarray) or array.flags.writeable

    def broadcast(self, first: Any, second: Any) -> Any:
        return self.xp.broadcast_arrays(first, second)

    def paired(self, first: Any, second: Any) -> Any:
        return self.xp.stack((first, second), -1)

    def finish(self, array: Any, length: int, raw_bfloat16: bool, target: Any) -> Any:
        """Cuts a result to `length` unless that is negative, widens it, and copies it to the caller's `out`."""
        if length >= 0:
            mostly_unused = 2 * length < len(array)  # A slice would keep all of it allocated.
            array = self.packed(array[:length], _dtypes.name_of(array.dtype)) if mostly_unused else array[:length]
        if raw_bfloat16:
            array = array.view("uint16").astype("uint32")
            array <<= 16
            array = array.view("float32")
        if target is None:
            return array
        target[...] = array
        return target


STORAGE = {name: np.dtype("float16" if name == "bfloat16" else name) for name in (*_dtypes.NUMBERS, "bool")}


class Foreign(Kind):
    """Anything else: lists, columns, buffers, and other libraries' DLPack arrays. Results are NumPy's."""

    def export(self, array: Any) -> object:
        if isinstance(array, bytes | np.generic | np.ndarray):  # Their buffers hide a type or a mask.
            return None
        if hasattr(type(array), "__dlpack__"):
            stream = {"stream": _LEGACY_STREAM} if is_on_gpu(array) else {}
            try:
                return array.__dlpack__(max_version=(1, 0), **stream)
            except TypeError:
                return array.__dlpack__(**stream)
        try:
            return memoryview(array)
        except TypeError:
            return None

    def takes_copy(self, array: Any) -> bool:
        return False


def is_on_gpu(array: Any) -> bool:
    return hasattr(type(array), "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def _raise_if_out_of_memory(error: RuntimeError) -> None:
    if any(sign in str(error).lower() for sign in ("out of memory", "can't allocate memory", "resource_exhausted")):
        raise MemoryError(str(error)) from error


class Torch(Kind):
    has_bfloat16 = True

    def __init__(self, torch: Any, tensor_type: type) -> None:
        self.xp = torch
        self.exchange = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
        self._dtypes = {name: getattr(torch, name) for name in STORAGE if hasattr(torch, name)}

    def export(self, array: Any) -> object:
        return None if array.is_neg() else self.xp.utils.dlpack.to_dlpack(array)

    def stream(self, gpu: int) -> int:
        return int(self.xp.cuda.current_stream(gpu).cuda_stream)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        try:
            return like.new_empty(size=shape, dtype=self._dtypes[dtype])  # By keyword, a shape parses faster.
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            raise

    def packed(self, array: Any, dtype: str) -> Any:
        return self.empty(array.shape, dtype, array).copy_(array.detach())

    def takes_copy(self, array: Any) -> bool:
        if array.layout != self.xp.strided or array.device.type not in ("cpu", "cuda"):
            return False
        return all(stride or length < 2 for stride, length in zip(array.stride(), array.shape, strict=True))

    def broadcast(self, first: Any, second: Any) -> Any:
        return self.xp.broadcast_tensors(first, second)

    def finish(self, array: Any, length: int, raw_bfloat16: bool, target: Any) -> Any:
        with self.xp.no_grad():
            return super().finish(array, length, raw_bfloat16, target)


class CuPy(Kind):
    def __init__(self, cupy: Any) -> None:
        self.xp = cupy

    def export(self, array: Any) -> object:
        return array.__dlpack__(stream=-1)  # We work on its own stream, so there is nothing to order.

    def stream(self, gpu: int) -> int:
        return int(self.xp.cuda.get_current_stream(gpu).ptr)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        with like.device:
            return self.xp.empty(shape, STORAGE[dtype])

    def packed(self, array: Any, dtype: str) -> Any:
        with array.device:
            return array.astype(dtype, order="C")

    def paired(self, first: Any, second: Any) -> Any:
        with first.device:
            return super().paired(first, second)

    def finish(self, array: Any, length: int, raw_bfloat16: bool, target: Any) -> Any:
        with array.device:
            return super().finish(array, length, raw_bfloat16, target)


class Jax(Kind):
    """Works in 64-bit mode throughout, since JAX otherwise cuts keys and rows to 32 bits without a word."""

    has_bfloat16 = True
    mutable = False

    def __init__(self, jax: Any) -> None:
        self.xp = jax.numpy
        self._wide = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

    def export(self, array: Any) -> object:
        return array.block_until_ready().__dlpack__()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        try:
            with self._wide(True):
                return self.xp.zeros(shape, dtype, device=like.device).block_until_ready()
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            raise

    def packed(self, array: Any, dtype: str) -> Any:
        with self._wide(True):
            return self.xp.array(array, dtype)

    def broadcast(self, first: Any, second: Any) -> Any:
        with self._wide(True):
            return super().broadcast(first, second)

    def paired(self, first: Any, second: Any) -> Any:
        with self._wide(True):
            return super().paired(first, second)

    def finish(self, array: Any, length: int, raw_bfloat16: bool, target: Any) -> Any:
        with self._wide(True):
            return super().finish(array, length, raw_bfloat16, target).block_until_ready()


NUMPY = Kind()
FOREIGN = Foreign()


def _find_kind(array_type: type) -> Kind:
    if issubclass(array_type, np.ndarray):
        return FOREIGN if hasattr(array_type, "mask") else NUMPY
    if (torch := sys.modules.get("torch")) and issubclass(array_type, torch.Tensor):
        return Torch(torch, array_type)
    if (cupy := sys.modules.get("cupy")) and issubclass(array_type, cupy.ndarray):
        return CuPy(cupy)
    if (jax := sys.modules.get("jax")) and array_type.__name__ == "ArrayImpl":
        return Jax(jax)
    return FOREIGN


kind_of: Callable[[type], Kind] = functools.lru_cache(maxsize=256)(_find_kind)


def has_own_kind(value: object) -> bool:
    """Whether results for this input are other than NumPy's, or it is on a GPU."""
    return kind_of(type(value)) not in (NUMPY, FOREIGN) or is_on_gpu(value)
