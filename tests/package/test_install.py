"""An outside C program builds against the installed tree, by pkg-config and by CMake."""

import shutil
import sys

import pytest
from shell import ROOT, TWO_PES, assert_prints_what_it_says, code_blocks, run

PROGRAM = code_blocks("docs/c.md", "c")[0]


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(run_c, static):
    assert_prints_what_it_says(PROGRAM, run_c(PROGRAM, static))


def test_cmake_package(prefix, tmp_path):
    shutil.copy(ROOT / "tests/package/outside/CMakeLists.txt", tmp_path)
    (tmp_path / "main.c").write_text(PROGRAM)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    for program in ("shared", "static"):
        assert_prints_what_it_says(PROGRAM, run(tmp_path / "build" / program))


def test_cmake_package_has_the_cluster_library(prefix, tmp_path, needs_cluster):
    program = code_blocks("docs/cluster.md", "c")[0]
    (tmp_path / "main.c").write_text(program)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(job C)\nfind_package(hotkeel REQUIRED)\n"
        "add_executable(job main.c)\ntarget_link_libraries(job PRIVATE hotkeel::cluster)\n"
    )
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert_prints_what_it_says(program, run(*TWO_PES, tmp_path / "build/job"))


def test_the_core_does_not_load_open_mpi(libdir):
    assert "libmpi" not in run("ldd", libdir / "libhotkeel.so")
    assert "libmpi" not in run(sys.executable, "-c", "import hotkeel; print(open('/proc/self/maps').read())")


def test_the_shared_library_is_versioned_and_exports_only_its_own_names(libdir):
    version = run("pkg-config", "--modversion", "hotkeel", PKG_CONFIG_PATH=libdir / "pkgconfig").strip()
    assert (libdir / "libhotkeel.so").resolve().name == f"libhotkeel.so.{version}"
    names = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", libdir / "libhotkeel.so").split()
    assert "hk_table_get" in names
    assert [name for name in names if not name.startswith("hk_")] == []


def test_the_command_is_installed(prefix):
    assert "cpu" in run(prefix / "bin/hotkeel", "info")


def test_a_build_that_lacks_a_library_names_its_package(tmp_path):
    hide_headers = f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"
    message = run("cmake", "-S", ROOT, "-B", tmp_path, "-DHOTKEEL_CUDA=OFF", *hide_headers, status=1)
    assert "apt-get install libxxhash-dev" in " ".join(message.split())
