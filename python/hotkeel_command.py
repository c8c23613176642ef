"""Starts the wheel's `hotkeel` program. It is outside the package so that a command need not import NumPy."""

import os
import signal
import sys


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "hotkeel", "bin", "hotkeel")
    os.execv(program, ["hotkeel", *sys.argv[1:]])
