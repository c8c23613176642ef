"""The queries of ordered tables."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, Literal, TypeAlias, get_args

from hotkeel import _arguments, _core
from hotkeel._arrays import AnyArray, Array, ArrayLike, broadcast

Regrouping: TypeAlias = Literal["auto", "on", "off"]  # In the order of hk_regrouping.

_OPS = ("sum", "min", "max", "mean", "count")


@dataclasses.dataclass(frozen=True, eq=False)
class RegroupPlan:
    """An assignment of queries to groups of 32. An access is one group's read of one node of the tree.

    Attributes:
        order: `order[j]` is the place, in the flattened batch, of the key that goes j-th.
        accesses_before: In the order given.
        accesses_after: In this order: never more than before, or than in key order.
        lower_bound: No order needs fewer.
    """

    order: AnyArray
    accesses_before: int
    accesses_after: int
    lower_bound: int


class OrderedQueries(ABC):
    """The methods of `Table` that need `index="ordered"`."""

    _handle: _core.Handle
    _key: str
    _dtype: str
    _regrouping: Regrouping = "auto"

    @abstractmethod
    def _keys(self, keys: ArrayLike) -> ArrayLike: ...

    @abstractmethod
    def _fill_strings(self, rows: Any, found: AnyArray, default: object) -> Any: ...

    def _take(self, keys: ArrayLike, name: str) -> Array:
        array = _core.take_keys(self._handle, self._keys(keys), name)
        return array.empty((0, 2), "int64") if self._key == "pair" and array.shape == (0,) else array

    def _ranges(self, lo: ArrayLike, hi: ArrayLike) -> tuple[_core.Handle, Array, Array]:
        first, last = self._take(lo, "lo"), self._take(hi, "hi")
        alike = type(lo) is type(hi) and first.shape == last.shape and first.device == last.device
        if not alike and self._key != "bytes":
            lo, hi = broadcast((lo, hi), (first, last), ("lo", "hi"))
            first, last = self._take(lo, "lo"), self._take(hi, "hi")
        return self._handle, first, last

    def _nearest(
        self, keys: ArrayLike, default: object, above: bool, strict: bool
    ) -> tuple[AnyArray, AnyArray, AnyArray]:
        result = _core.nearest(self._handle, self._keys(keys), default, above, bool(strict))
        if self._dtype != "bytes":
            return result
        nearest, rows, found = result
        return nearest, self._fill_strings(rows, found, default), found

    def floor(self, keys: ArrayLike, default: object = 0, strict: bool = False) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Gives `keys, rows, found` for the greatest stored key that is not above each key.

        With pair keys it stays inside the entity, so this is the entity's row as of that time.

        Args:
            keys: A batch of keys. A miss gives its own key back.
            default: As for `get`.
            strict: Pass over a stored key that equals the query.
        """
        return self._nearest(keys, default, False, strict)

    def ceil(self, keys: ArrayLike, default: object = 0, strict: bool = False) -> tuple[AnyArray, AnyArray, AnyArray]:
        """As `floor`, for the least stored key that is not below each key."""
        return self._nearest(keys, default, True, strict)

    def rank(self, keys: ArrayLike) -> AnyArray:
        """Gives how many stored keys are below each key, as int64."""
        return _core.count((self._handle, self._take(keys, "keys"), None))

    def count(self, lo: ArrayLike, hi: ArrayLike) -> AnyArray:
        """Gives how many stored keys lie in each range, as int64. `lo` and `hi` broadcast, and both ends count."""
        return _core.count(self._ranges(lo, hi))

    def aggregate(self, lo: ArrayLike, hi: ArrayLike, op: str = "sum") -> AnyArray:
        """Combines each range's rows into one, column by column, skipping NaN.

        A sum is 64-bit, and raises `hotkeel.Error` if an integer overflows. An empty range gives the identity.

        Args:
            lo: Each range's first key. It broadcasts with `hi`.
            hi: Each range's last key.
            op: "sum", "min", "max", "mean" or "count".
        """
        return _core.aggregate(self._ranges(lo, hi), _arguments.op(op, _OPS))

    def range(self, lo: ArrayLike, hi: ArrayLike, limit: int | None = None) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Gives `keys, rows, offsets`: the ranges end to end, each in key order, as of one moment.

        Range i is `offsets[i]:offsets[i + 1]`. Both ends count, and `limit` keeps the lowest keys of each range.
        """
        return _core.range(self._ranges(lo, hi), -1 if limit is None else _arguments.count(limit, "limit"))

    def running(self, lo: ArrayLike, hi: ArrayLike, op: str = "sum") -> tuple[AnyArray, AnyArray, AnyArray]:
        """As `range`, giving in place of each row the `aggregate` of its range up to and including that row."""
        return _core.running(self._ranges(lo, hi), _arguments.op(op, _OPS))

    def regroup(self, keys: ArrayLike) -> RegroupPlan:
        """Finds an order for a batch of queries in which neighbours share most of their paths through the tree."""
        return RegroupPlan(*_core.regroup((self._handle, self._take(keys, "keys"), None)))

    @property
    def regrouping(self) -> Regrouping:
        """Whether lookups group their queries first: "on", "off", or "auto" for whenever that pays.

        Results are the same either way. Snapshots do not keep the setting.
        """
        return self._regrouping

    @regrouping.setter
    def regrouping(self, setting: Regrouping) -> None:
        _core.set_regrouping(self._handle, _arguments.choice(setting, "regrouping", get_args(Regrouping)))
        self._regrouping = setting
