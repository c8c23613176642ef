"""Pair keys, and the text behind their entities."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotkeel import _core
from hotkeel._arrays import AnyArray, Array, ArrayLike, as_numpy, frame_columns, is_frame, take
from hotkeel._kinds import FOREIGN, NUMPY, is_on_gpu, kind_of


class _Texts:
    """The text that some entities were made from. Only a write looks at it."""

    def __init__(self, texts: Array) -> None:
        self._texts = texts

    @functools.cached_property
    def _by_id(self) -> dict[int, list[bytes]]:
        distinct = list(set(np.array(self._texts.result(), object).flat))
        by_id: dict[int, list[bytes]] = {}
        for entity, text in zip(_core.entity_ids(distinct).tolist(), distinct, strict=True):
            by_id.setdefault(entity, []).append(text)  # A collision is for the table to refuse.
        return by_id

    def behind(self, entities: NDArray[Any]) -> list[bytes]:
        return [text for entity in np.unique(entities).tolist() for text in self._by_id.get(entity, ())]


class NamedPairs(np.ndarray[Any, np.dtype[np.int64]]):
    """Pair keys that remember their entities' text, so that a table can keep it."""

    texts: _Texts | None

    def __array_finalize__(self, source: object) -> None:
        self.texts = getattr(source, "texts", None)


def _is_text(values: Any, name: str) -> bool:
    for _ in range(_core.MAX_AXES):
        if isinstance(values, list | tuple):
            values = values[0] if values else None
        elif _has_own_kind(values) or isinstance(values, str | bytes) or not hasattr(type(values), "__array__"):
            break
        else:
            array = as_numpy(values, name)
            values = array.flat[0] if array.size and array.dtype.kind in "OSUT" else None
    return isinstance(values, str | bytes)


def _has_own_kind(value: object) -> bool:
    return kind_of(type(value)) not in (NUMPY, FOREIGN) or is_on_gpu(value)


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
    try:
        np.broadcast_shapes(halves[0].shape, halves[1].shape)
    except ValueError:
        raise ValueError(f"times has shape {halves[1].shape}; expected {halves[0].shape}, as entities has") from None
    ranks = [
        (half.device != "cpu", _has_own_kind(given)) for half, given in zip(halves, (entities, times), strict=True)
    ]
    like = halves[ranks.index(max(ranks))]
    first, second = (like.copy_of(half).result() for half in halves)
    keys = kind_of(type(first)).paired(first, second)
    if texts is not None and isinstance(keys, np.ndarray):
        named = keys.view(NamedPairs)
        named.texts = _Texts(texts)
        return named
    return keys


def _split(keys: Any) -> list[Any]:
    if is_frame(keys):
        halves = frame_columns(keys)
    else:
        array = np.array(keys, object, ndmin=1)
        halves = [array[..., i].tolist() for i in range(array.shape[-1])]
    if len(halves) != 2:
        raise ValueError(f"keys has a last axis of {len(halves)}; expected 2, an entity and a time")
    return halves


def encode_text(keys: Any, paired: bool, writing: bool) -> tuple[ArrayLike, Array | None]:
    """Keys for a table whose entities are text, as integers, and any text that a write should keep."""
    if paired and not isinstance(keys, str | bytes):
        if is_frame(keys) or _is_text(keys, "keys"):
            keys = pairs(*_split(keys))
        if writing and isinstance(keys, NamedPairs) and keys.texts and keys.shape[-1:] == (2,):
            return keys, take(keys.texts.behind(keys[..., 0]), "keys", "bytes")
        return keys, None
    if isinstance(keys, str | bytes) or not _is_text(keys, "keys"):
        return keys, None
    return _entity_ids(keys, "keys")
