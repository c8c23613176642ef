"""Pair keys, and the text behind their entities."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotkeel import _core
from hotkeel._arrays import AnyArray, Array, ArrayLike, as_numpy, broadcast, frame_columns, is_frame, take
from hotkeel._kinds import has_own_kind, kind_of


class _Texts:
    """The text that some entities were made from. Only a write looks at it."""

    def __init__(self, texts: Array) -> None:
        self._texts = texts

    @functools.cached_property
    def _by_id(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        distinct = list(set(np.array(self._texts.result(), object).flat))
        ids = _core.entity_ids(distinct)
        order = ids.argsort()
        return ids[order], np.array(distinct, object)[order]

    def behind(self, entities: NDArray[Any]) -> list[bytes]:
        ids, texts = self._by_id
        first, end = ids.searchsorted(entities), ids.searchsorted(entities, "right")
        return [*texts[first[end > first]], *texts[end[end > first + 1] - 1]]  # The table refuses a collision.


class NamedPairs(np.ndarray[Any, np.dtype[np.int64]]):
    """Pair keys that remember their entities' text, so that a table can keep it, even once cut, joined or pickled."""

    source: _Texts | None

    def texts(self) -> list[bytes]:
        if self.source is None or self.shape[-1:] != (2,) or self.dtype != np.int64:
            return []
        entities = np.sort(np.asarray(self)[..., 0], axis=None)  # np.unique is many times slower.
        return self.source.behind(np.append(entities[:1], entities[1:][entities[1:] != entities[:-1]]))

    def __array_finalize__(self, source: object) -> None:
        self.source = getattr(source, "source", None)

    def __array_wrap__(self, array: Any, *details: Any) -> Any:
        return super().__array_wrap__(array, *details) if array.ndim else array[()]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function in (np.concatenate, np.stack, np.vstack, np.unique) and args and isinstance(result, np.ndarray):
            parts = args[0] if isinstance(args[0], list | tuple) else args[:1]
            return _named(result, _texts_of(parts))
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (np.asarray(self), self.texts())


def _texts_of(parts: Sequence[object]) -> list[bytes]:
    return [text for part in parts if isinstance(part, NamedPairs) for text in part.texts()]


def _named(keys: NDArray[Any], texts: Array | list[bytes]) -> NamedPairs:
    named = keys.view(NamedPairs)
    named.source = _Texts(take(texts, "entities", "bytes"))
    return named


def _is_text(values: Any, name: str) -> bool:
    for _ in range(_core.MAX_AXES):
        if isinstance(values, list | tuple):
            values = values[0] if values else None
        elif has_own_kind(values) or isinstance(values, str | bytes) or not hasattr(type(values), "__array__"):
            break
        else:
            array = as_numpy(values, name)
            values = array.flat[0] if array.size and array.dtype.kind in "OSUT" else None
    return isinstance(values, str | bytes)


def _entity_ids(entities: ArrayLike, name: str) -> tuple[NDArray[np.int64], Array]:
    single = isinstance(entities, str | bytes)
    texts = take([entities] if single else entities, name, "bytes")
    ids = _core.entity_ids(texts)
    return ids[0] if single else ids, texts


def pairs(entities: ArrayLike, times: ArrayLike) -> AnyArray:
    """Makes keys for a table with `key="pair"`: int64, with a last axis of 2.

    `entities` are integers or text, and `times` integers or datetimes. The two broadcast, so one entity can go with
    many times. Text becomes the XXH3-64 of its UTF-8, and a time nanoseconds since 1970 UTC; a naive one is UTC.
    """
    texts = None
    if _is_text(entities, "entities"):
        entities, texts = _entity_ids(entities, "entities")
    halves = take(entities, "entities", "int64", _core.KEYS), take(times, "times", "int64", _core.KEYS)
    first, second = broadcast((entities, times), halves, ("entities", "times"))
    keys = kind_of(type(first)).paired(first, second)
    return _named(keys, texts) if texts is not None and isinstance(keys, np.ndarray) else keys


def _split(keys: Any) -> list[Any]:
    if is_frame(keys):
        halves = frame_columns(keys)
    else:
        listed = keys if isinstance(keys, list | tuple) else as_numpy(keys, "keys").tolist()  # It may hold tuples.
        array = np.array(listed, object, ndmin=1)
        halves = [array[..., i].tolist() for i in range(array.shape[-1])]
    if len(halves) != 2:
        raise ValueError(f"keys has a last axis of {len(halves)}; expected 2, an entity and a time")
    return halves


def encode_text(keys: Any, paired: bool, writing: bool) -> tuple[ArrayLike, Array | None]:
    """Keys for a table whose entities are text, as integers, and any text that a write should keep."""
    if paired and not isinstance(keys, str | bytes):
        if is_frame(keys) or _is_text(keys, "keys"):
            keys = pairs(*_split(keys))
        parts = (keys if isinstance(keys, list | tuple) else [keys]) if writing else ()
        texts = _texts_of(parts)
        return keys, take(texts, "keys", "bytes") if texts else None
    if isinstance(keys, str | bytes) or not _is_text(keys, "keys"):
        return keys, None
    return _entity_ids(keys, "keys")
