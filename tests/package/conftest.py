"""HOTKEEL_BUILD names the build folder under test."""

import os
from pathlib import Path

import pytest
from shell import TWO_PES, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """What `cmake --install` gives, moved afterwards."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", Path(os.environ.get("HOTKEEL_BUILD", "build")).resolve(), "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def libdir(prefix):
    return next(prefix.glob("**/libhotkeel.a")).parent


@pytest.fixture
def needs_cluster(libdir):
    if not (libdir / "libhotkeel_cluster.so").exists():
        pytest.skip("built without Open MPI")


@pytest.fixture
def run_c(libdir, tmp_path, request):
    """Builds a program as pkg-config says to, and gives its output."""

    def build_and_run(source, static=False):
        (tmp_path / "main.c").write_text(source)
        if is_job := "hotkeel_cluster.h" in source:
            request.getfixturevalue("needs_cluster")
        query = ["pkg-config", "--cflags", "--libs", "hotkeel_cluster" if is_job else "hotkeel", *["--static"] * static]
        flags = run(*query, PKG_CONFIG_PATH=libdir / "pkgconfig").split()
        flags = ["-l:libhotkeel.a" if static and flag == "-lhotkeel" else flag for flag in flags]
        run("cc", "-std=c11", "-Wall", "-Werror", "-Wno-unused", "main.c", *flags, "-o", "main", cwd=tmp_path)
        return run(*TWO_PES * is_job, tmp_path / "main", cwd=tmp_path, LD_LIBRARY_PATH="" if static else libdir)

    return build_and_run
