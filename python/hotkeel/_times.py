"""Dates and times as nanoseconds since 1970 UTC."""

import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = datetime.timedelta(microseconds=1)


def _refuse(name: str, time: object) -> ValueError:
    return ValueError(f"{name} has {time}; expected a time in whole nanoseconds from 1677-09-22 to 2262-04-11")


def from_datetime64(times: NDArray[Any], name: str) -> NDArray[np.int64]:
    try:
        converted = times.astype("datetime64[ns]")
        wrong = converted.astype(times.dtype) != times  # NumPy wraps and truncates silently. NaT differs from itself.
    except OverflowError:
        raise _refuse(name, "a time out of range") from None
    if wrong.any():
        raise _refuse(name, times[wrong][0])
    return converted.view(np.int64)


def from_date(time: datetime.date, name: str) -> int:
    if hasattr(time, "to_datetime64"):  # pandas, whose times have nanoseconds and NaT.
        return int(from_datetime64(np.asarray(time.to_datetime64()), name))
    moment = time if isinstance(time, datetime.datetime) else datetime.datetime.combine(time, datetime.time())
    nanoseconds = (moment - (_NAIVE_EPOCH if moment.utcoffset() is None else _EPOCH)) // _MICROSECOND * 1000
    if abs(nanoseconds) >= 2**63:
        raise _refuse(name, time)
    return nanoseconds
