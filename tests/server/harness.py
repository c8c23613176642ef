"""Servers that a test starts for itself, and a plain RESP client that hides nothing."""

import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

BUILD = Path(os.environ.get("HOTKEEL_BUILD", Path(__file__).resolve().parents[2] / "build")).resolve()
SANITIZED = bool(os.environ.get("HOTKEEL_SANITIZE"))
VALKEY = shutil.which("valkey-server") or shutil.which(BUILD / "valkey/bin/valkey-server")
PATIENCE = 30


class Error(str):
    """An error reply."""


def encode(*args):
    parts = [arg if isinstance(arg, bytes) else str(arg).encode() for arg in args]
    return b"".join([b"*%d\r\n" % len(parts), *(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)])


def int64s(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return result


class Link:
    def __init__(self, address, receive_bytes=None):
        self.socket = socket.socket(socket.AF_INET if isinstance(address, int) else socket.AF_UNIX)
        if isinstance(address, int):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_bytes:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
        self.socket.settimeout(PATIENCE)
        self.file = self.socket.makefile("rb")
        try:
            self.socket.connect(("127.0.0.1", address) if isinstance(address, int) else str(address))
        except OSError:
            self.close()
            raise

    def send(self, *commands):
        self.socket.sendall(b"".join(each if isinstance(each, bytes) else encode(*each) for each in commands))

    def read(self, marked=False):
        """With `marked`, each reply comes with its type's mark, so that RESP2 and RESP3 differ."""
        line = self.file.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError("closed")
        mark, text = line[:1], line[1:-2]
        if mark == b"_" or (mark in b"$*" and text == b"-1"):
            value = None
        elif mark in b"$=":
            value = self.file.read(int(text) + 2)
            if len(value) < int(text) + 2:
                raise ConnectionError("closed")
            value = value[:-2]
        elif mark in b"*~%":
            value = [self.read(marked) for _ in range(int(text) * (2 if mark == b"%" else 1))]
        else:
            value = {b":": int, b"+": str, b"-": Error}[mark](text.decode("latin-1"))
        return (mark, value) if marked else value

    def pipeline(self, commands, marked=False):
        self.send(*commands)
        return [self.read(marked) for _ in commands]

    def __call__(self, *args):
        return self.pipeline([args])[0]

    def is_silent(self):
        try:
            self.socket.settimeout(0.05)
            self.socket.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return True
        finally:
            self.socket.settimeout(PATIENCE)
        return False

    def rest(self):
        """All that comes before the server closes the connection."""
        try:
            return self.file.read()
        except ConnectionResetError:
            return b""

    def info(self):
        return dict(line.split(":", 1) for line in self("INFO").decode().splitlines() if ":" in line)

    def close(self):
        self.file.close()
        self.socket.close()


class RefusedError(Exception):
    """The server would not start, and said this."""


class Server:
    """`faulty` runs hotkeel_faulty, whose faults are files in `faults`."""

    def __init__(self, folder, *options, faulty=False, through=(), environment=()):
        self.folder, self.options, self.links, self.process = folder, options, [], None
        self.data, self.faults, self.messages = folder / "hotkeel-data", folder / "faults", folder / "messages"
        self.command = [*through, BUILD / ("hotkeel_faulty" if faulty else "hotkeel"), "serve"]
        self.environment = os.environ | {"FAULTS": str(self.faults)} | dict(environment)
        self.faults.mkdir(parents=True, exist_ok=True)

    def start(self):
        with self.messages.open("w") as messages:
            port = [] if "--port" in self.options else ["--port", "0"]
            line = [*self.command, *port, *self.options]
            self.process = subprocess.Popen(line, cwd=self.folder, stderr=messages, env=self.environment)
        eventually(lambda: "Serving on" in self.said() or self.process.poll() is not None)
        if "Serving on" not in self.said():
            assert self.process.returncode == 2, self.said()
            raise RefusedError(self.said())
        self.port = int(re.search(r"Serving on \S+:(\d+)", self.said())[1])
        return self

    def said(self):
        return self.messages.read_text()

    def link(self, **options):
        self.links.append(Link(self.port, **options))
        return self.links[-1]

    def fault(self, name, on=True):
        (self.faults / "stalled").unlink(missing_ok=True)
        (self.faults / name).touch() if on else (self.faults / name).unlink()

    def await_stall(self):
        eventually((self.faults / "stalled").exists)

    def log(self):
        return max(self.data.glob("*.hklog"))

    def resident_bytes(self, field="VmRSS"):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) << 10

    def stop(self, how=signal.SIGTERM):
        """A clean end is checked, which is where the sanitizers report leaks."""
        while self.links:
            self.links.pop().close()
        if self.process and self.process.returncode is None:
            self.process.send_signal(how)
            try:
                assert self.process.wait(PATIENCE) == (-how if how == signal.SIGKILL else 0), self.said()
            finally:
                self.process.kill()
        return self

    def kill(self):
        return self.stop(signal.SIGKILL)

    def revive(self):
        """Kills it, and gives a link to the next one."""
        self.kill()
        for fault in self.faults.iterdir():
            fault.unlink()
        return self.start().link()
