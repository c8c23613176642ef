"""Running programs, and reading the code in the documentation."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TWO_PES = ROOT / "tests/coll/launch", "openshmem", "memory", "2"


def run(*command, cwd=None, status=0, **environment):
    """Gives standard output, or standard error if the command is meant to fail."""
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1500, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def assert_prints_what_it_says(code, output):
    """A comment that starts with "prints" gives a line of the output."""
    lines = iter(output.splitlines())
    for promised in re.findall(r"(?:#|/\*) prints (.*?)(?: \*/)?$", code, re.MULTILINE):
        assert promised in lines, output
