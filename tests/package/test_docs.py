"""The code in the README and the docs runs, and prints what it says."""

import contextlib
import importlib
import io
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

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
def test_c(page, number, run_c, request):
    code = code_blocks(page, "c")[number]
    if "6380" in code:
        code = code.replace("6380", request.getfixturevalue("port"))
    if "main(" not in code:
        code = f"#include <hotkeel.h>\n#include <stdio.h>\nint main(void) {{\n{code}}}\n"
    assert_prints_what_it_says(code, run_c(code))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(("page", "number"), numbered_blocks("cuda"))
def test_cuda(page, number, libdir, tmp_path):
    (tmp_path / "main.c").write_text(code := code_blocks(page, "cuda")[number])
    flags = run("pkg-config", "--cflags", "--libs", "hotkeel", PKG_CONFIG_PATH=libdir / "pkgconfig").split()
    run("nvcc", "main.c", *flags, "-o", "main", cwd=tmp_path)
    skip_unless_it_can_run(code)
    assert_prints_what_it_says(code, run(tmp_path / "main", LD_LIBRARY_PATH=libdir))


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_commands(page, prefix, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    session = "".join(code_blocks(page, "console"))
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        assert run("sh", "-c", f"{command} 2>&1", cwd=tmp_path, PATH=f"{prefix}/bin:{os.environ['PATH']}") == expected


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "bench/README.md"])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_every_plot_is_drawn_from_the_results_and_shown(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench/plots")
    files = importlib.import_module("draw").render()
    pages = "".join(text for path, text in files.items() if path.suffix == ".md")
    for path in (path for path in files if path.suffix == ".svg"):
        ElementTree.fromstring(files[path])
        assert f"plots/{path.name})" in pages
