"""A `hotkeel serve` of the tests' own, on the device under test."""

import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import hotkeel as hk
from hotkeel import _core


class Server:
    def __init__(self, *options):
        self.folder = tempfile.TemporaryDirectory()
        self.socket = Path(self.folder.name, "socket")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.tcp = f"127.0.0.1:{self.port}"
        self.options = ["--port", str(self.port), "--socket", self.socket, *options]
        self.start()

    def start(self):
        command = [Path(os.environ["HOTKEEL_BUILD"], "hotkeel"), "serve", *self.options]
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        self.process = subprocess.Popen(command, cwd=self.folder.name, env=environment, stderr=subprocess.DEVNULL)
        while self.process.poll() is None:
            try:
                return hk.connect(self.socket).close()
            except OSError:
                time.sleep(0.005)
        raise RuntimeError("the server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.folder.cleanup()


def put_tables_on(db, patch):
    """From now on `hk.Table` and `hk.load` give tables of that server."""
    local_load, made = hk.load, iter(range(10**9))

    def create(*arguments, **options):
        name = str(next(made) % 16)  # No test has this many open at once.
        db.drop(name, missing_ok=True)
        return db.create(name, *arguments, **options)

    def load(path, device="auto"):
        with local_load(path, device) as local:
            state = local.__getstate__()
        table = create(**state["options"])
        texts = _core.take(state["texts"], "keys", "bytes") if state["texts"] else None
        _core.put(table._handle, state["keys"], state["rows"], texts, False, False, False)
        return table

    patch.setattr(hk, "Table", create)
    patch.setattr(hk, "load", load)
