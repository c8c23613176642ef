"""Checks of plain arguments, with messages that name them."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

OPS = ("sum", "prod", "min", "max", "and", "or", "xor", "mean", "count")  # In the order of hk_op.


def choice(value: object, name: str, choices: Sequence[str]) -> int:
    """The place of `value` among `choices`."""
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} is {value!r}; expected one of {', '.join(choices)}")
    return choices.index(value)


def op(value: str, choices: Sequence[str]) -> int:
    """The hk_op of an `op` argument, which must be among `choices`."""
    choice(value, "op", choices)
    return OPS.index(value)


def count(value: Any, name: str, least: int = 0) -> int:
    """An integer from `least` up that fits a C size."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected an integer") from None
    if not least <= number <= sys.maxsize:
        raise ValueError(f"{name} is {number}; expected an integer from {least} to 2**63 - 1")
    return number


def text(value: object, name: str) -> str:
    """A string that C can take."""
    if not isinstance(value, str):
        raise TypeError(f"{name} has {value!r}; expected a str")
    if "\0" in value:
        raise ValueError(f"{name} has {value!r}; expected no NUL character")
    return value
