"""Taking the offsets or lengths that cut an array into ragged parts."""

from hotkeel import _core
from hotkeel._arrays import Array, ArrayLike, take


def take_bounds(value: ArrayLike, name: str) -> Array:
    """int32 stays as it is, and other integers become int64."""
    typed = value if hasattr(value, "dtype") or isinstance(value, list | tuple) else take(value, name)
    own_dtype = str(getattr(typed, "dtype", "")).removeprefix("torch.")
    if "float" in own_dtype:
        raise TypeError(f"{name} has dtype {own_dtype}; expected int32 or int64")
    return take(value, name, "int32" if own_dtype == "int32" else "int64", _core.KEYS)


def take_offsets(value: ArrayLike) -> Array:
    offsets = take_bounds(value, "offsets")
    if len(offsets.shape) != 1 or not offsets.size:
        raise ValueError(f"offsets has shape {offsets.shape}; expected one axis, one longer than the number of parts")
    return offsets
