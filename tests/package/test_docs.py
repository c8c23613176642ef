"""The code in the README and the docs runs, and prints what it says."""

import contextlib
import io
import os
import re
import subprocess
import sys

import pytest
from shell import ROOT, TWO_PES, assert_prints_what_it_says, code_blocks, run

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
OPTIONAL = "torch|cupy|jax|transformers"


def numbered_blocks(language):
    return [(page, number) for page in PAGES for number in range(len(code_blocks(page, language)))]


def skip_unless_it_can_run(code):
    for library in re.findall(rf"^(?:import|from) [\w, ]*?\b({OPTIONAL})\b", code, re.MULTILINE):
        pytest.importorskip(library)
    if re.search(r"cuda|cupy", code) and not os.environ.get("HOTKEEL_DEVICE", "").startswith("cuda"):
        pytest.skip("needs HOTKEEL_DEVICE=cuda")


@pytest.fixture
def port(prefix):
    """Starts a server, and gives its port."""
    command = [prefix / "bin/hotkeel", "serve", "--no-persist", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1]
        finally:
            server.kill()


@pytest.mark.parametrize(("page", "number"), numbered_blocks("python"))
def test_python(page, number, tmp_path, monkeypatch, request):
    """A block may use what the page's first block defines. One that names port 6380 gets a server of its own, and
    one that uses the cluster runs on two PEs."""
    blocks, names = code_blocks(page, "python"), {}
    blocks = [code.replace("6380", request.getfixturevalue("port")) if "6380" in code else code for code in blocks]
    monkeypatch.chdir(tmp_path)
    if "cluster." in blocks[number]:
        request.getfixturevalue("needs_cluster")
        skip_unless_it_can_run(code := "".join(dict.fromkeys([blocks[0], blocks[number]])))
        assert_prints_what_it_says(code, run(*TWO_PES, sys.executable, "-c", code))
        return
    for code in dict.fromkeys([blocks[0], blocks[number]]):
        skip_unless_it_can_run(code)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(code, page, "exec"), names)
        assert_prints_what_it_says(code, output.getvalue())


@pytest.mark.parametrize(("page", "number"), numbered_blocks("c"))
def test_c(page, number, run_c):
    code = code_blocks(page, "c")[number]
    if "main(" not in code:
        code = f"#include <hotkeel.h>\n#include <stdio.h>\nint main(void) {{\n{code}}}\n"
    assert_prints_what_it_says(code, run_c(code))


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_commands(page, prefix, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    session = "".join(code_blocks(page, "console"))
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        assert run("sh", "-c", f"{command} 2>&1", cwd=tmp_path, PATH=f"{prefix}/bin:{os.environ['PATH']}") == expected


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text())
    assert [target for target in targets if not (ROOT / page).parent.joinpath(target).exists()] == []
