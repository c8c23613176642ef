"""The tables of a server."""

import math
import numbers
import os
import weakref
from typing import Any, NoReturn, Self

from hotkeel import _core
from hotkeel._table import Table, _decode_name, _encode_name, _Path

_NO_TIMEOUT = -1
_LONGEST_TIMEOUT = 1e9


def _milliseconds(timeout: object) -> int:
    if timeout is None:
        return _NO_TIMEOUT
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout is {timeout!r}; expected seconds, or None")
    seconds = float(timeout)
    if not seconds > 0:
        raise ValueError(f"timeout is {timeout!r}; expected more than 0 seconds, or None")
    return _NO_TIMEOUT if seconds > _LONGEST_TIMEOUT else math.ceil(seconds * 1000)


class RemoteTable(Table):
    """A server's table, from `Connection.create` or `Connection.table`, with every method of `Table`.

    Each call waits for the server. GPU arrays pass through host memory. `close` drops only this handle, `save` writes
    on this machine, and `device` is the server's.
    """

    def __init__(self, connection: "Connection", name: str, exist_ok: bool = False, **options: Any) -> None:
        self._name, self._address = name, connection.address
        self._where = (connection._open_client(), _encode_name(name, "name"), exist_ok)
        try:
            if options:
                super().__init__(**options)
            else:
                self._adopt(_core.open_table(*self._where[:2]))
        finally:
            del self._where
        connection._tables.add(self)

    def _create(self, *options: Any) -> _core.Handle:
        return _core.create_table(*self._where, options)

    @property
    def name(self) -> str:
        """Its name on the server."""
        return self._name

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a server's table cannot be pickled or copied; open it again with hotkeel.connect")

    def __repr__(self) -> str:
        """Never waits for the server."""
        return self._summary(f" {self._name!r} at {self._address},", counted=False)


class Connection:
    """A server, from `hotkeel.connect`. Any thread may use it and its tables, and so may the child after `fork`."""

    def __init__(self, address: _Path, password: str | bytes | None, timeout: float | None) -> None:
        if not isinstance(address, str | bytes | os.PathLike):
            raise TypeError(f"address is {address!r}; expected host:port, or a socket's path")
        if not isinstance(password, str | bytes | None):
            raise TypeError("password is no text; expected str, bytes or None")
        self._address = os.fsdecode(os.path.abspath(address) if isinstance(address, os.PathLike) else address)
        secret = _encode_name(password, "password") if isinstance(password, str) else password
        self._client: object = _core.connect(os.fsencode(self._address), secret, _milliseconds(timeout))
        self._tables: weakref.WeakSet[RemoteTable] = weakref.WeakSet()

    def _open_client(self) -> object:
        if (client := self._client) is None:
            raise _core.Error("the connection is closed")
        return client

    @property
    def address(self) -> str:
        """Where the server is."""
        return self._address

    def create(
        self,
        name: str,
        dim: int | None = None,
        dtype: object = "float32",
        key: object = "int64",
        index: str = "hash",
        *,
        exist_ok: bool = False,
        **options: Any,
    ) -> RemoteTable:
        """Makes a table on the server's device. The options are those of `Table`.

        If the name is taken it raises `ValueError`, unless `exist_ok` is set and that table has the same options.
        """
        return RemoteTable(self, name, exist_ok, dim=dim, dtype=dtype, key=key, index=index, **options)

    def table(self, name: str) -> RemoteTable:
        """Opens a table. Raises `ValueError` if there is none of that name."""
        return RemoteTable(self, name)

    def tables(self) -> list[str]:
        """Gives the names of the server's tables, in order."""
        return [_decode_name(name) for name in _core.list_tables(self._open_client())]

    def drop(self, name: str, missing_ok: bool = False) -> None:
        """Removes a table and all that it holds. Raises `ValueError` if there is none, unless `missing_ok` is set."""
        _core.drop_table(self._open_client(), _encode_name(name, "name"), missing_ok)

    def close(self) -> None:
        """Closes the handles that it gave, and disconnects. The server keeps the tables."""
        self._client = None
        for table in list(self._tables):
            table.close()

    def __contains__(self, name: object) -> bool:
        return name in self.tables()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a connection cannot be pickled or copied; call hotkeel.connect again")

    def __repr__(self) -> str:
        return f"<hotkeel.Connection {self._address}{', closed' * (self._client is None)}>"


def connect(
    address: _Path = "127.0.0.1:6380", password: str | bytes | None = None, timeout: float | None = 30
) -> Connection:
    """Connects to a `hotkeel serve`.

    A lost connection raises `OSError`, and a timeout `hotkeel.Error`; the next call connects again. After either, a
    write may or may not have taken effect, and the message says so.

    Args:
        address: "host", "host:port", or the path of its Unix socket, which has a slash or ends in ".sock".
        password: If the server has one.
        timeout: The most seconds that a call waits with no byte sent or received. None: no limit.
    """
    return Connection(address, password, timeout)
