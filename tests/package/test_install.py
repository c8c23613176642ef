"""An outside C program builds against the installed tree, by pkg-config and by CMake."""

import shutil

import pytest
from shell import ROOT, assert_prints_what_it_says, code_blocks, run

PROGRAM = code_blocks("README.md", "c")[0]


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
