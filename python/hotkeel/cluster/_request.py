"""Collectives in flight."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeAlias

from hotkeel.cluster import _native

Arguments = ParamSpec("Arguments")

Started: TypeAlias = tuple[_native.Request | None, Callable[[], Any]]
"""The library's request, unless the call has finished, and what makes the result afterwards."""


class Request:
    """A collective in flight. It goes on by itself, even if the request is dropped."""

    def __init__(
        self, native: _native.Request | None, finish: Callable[[], Any], cause: Exception | None = None
    ) -> None:
        self._native = native
        self._finish: Callable[[], Any] | None = finish
        self._result: Any = None
        self._error = cause  # If this PE made the call fail.
        self._lock = threading.Lock()

    def test(self) -> bool:
        """Whether `wait` would return at once."""
        native = self._native
        return native is None or native.test()

    def wait(self) -> Any:
        """Gives the result, or raises the error; the same each time."""
        with self._lock:
            if self._finish is not None:
                try:
                    if self._native is not None:
                        self._native.wait()
                    self._result = self._finish()
                except Exception as error:
                    self._error = self._error or error
                self._native = self._finish = None
        if self._error is not None:
            raise self._error
        return self._result


def both_forms(
    start: Callable[Concatenate[bool, Arguments], Started],
) -> tuple[Callable[Arguments, Any], Callable[Arguments, Request]]:
    """The blocking and the nonblocking function, from one named `_name` whose first argument says which is meant."""

    def blocking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        return start(True, *args, **kwargs)[1]()

    def nonblocking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Request:
        return Request(*start(False, *args, **kwargs))

    parameters = list(inspect.signature(start).parameters.values())[1:]
    for prefix, form in ("", blocking), ("i", nonblocking):
        functools.update_wrapper(form, start, assigned=("__module__", "__doc__"))
        form.__name__ = form.__qualname__ = prefix + start.__name__.removeprefix("_")
        form.__dict__["__signature__"] = inspect.Signature(parameters)
    return blocking, nonblocking
