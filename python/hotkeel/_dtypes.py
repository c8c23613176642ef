"""Element types, which the package knows by name."""

import functools
from typing import Any

import numpy as np

INTEGERS = ("uint8", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
NUMBERS = INTEGERS + FLOATS

# Types that hotkeel lacks, and one of its own that holds all their values.
WIDENED = {"int8": "int32", "int16": "int32", "uint16": "int32"}

_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


@functools.lru_cache(maxsize=256, typed=True)
def name_of(dtype: Any) -> str:
    """The name of a dtype of NumPy, PyTorch, CuPy or JAX, or of a type such as `float`."""
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(dtype).name)


def parse(dtype: object, name: str = "dtype", allowed: tuple[str, ...] = NUMBERS) -> str:
    """The name of a caller's dtype argument, which must be among `allowed`."""
    expected = f"expected one of {', '.join(allowed)}"
    try:
        parsed = None if dtype is None else name_of(dtype)
    except (TypeError, ValueError):
        parsed = None
    if parsed is None:
        raise TypeError(f"{name} is {dtype!r}; {expected}")
    if parsed not in allowed:
        raise ValueError(f"{name} is {parsed!r}; {expected}")
    return parsed


@functools.cache
def always_fits(source: str, target: str) -> bool:
    """Whether every value of `source` is one of `target`."""
    if source in (target, "bool"):
        return True
    if source in FLOATS:
        return target == "float64" or (target == "float32" and source != "float64")
    if target in FLOATS:
        return np.iinfo(source).bits <= _SIGNIFICANT_BITS[target]
    return bool(np.can_cast(source, target))
