"""A wheel, and the committed source, each install into a clean environment and do the main job there."""

import shutil
import sys
import zipfile

import pytest
from shell import ROOT, TWO_PES, assert_prints_what_it_says, code_blocks, run

pytestmark = pytest.mark.slow
CLEAN = {"PYTHONPATH": "", "LD_LIBRARY_PATH": ""}
READ_THE_COMMANDS_TABLE = "import hotkeel as hk; t = hk.load('stock.hk'); print(t.columns, t['bolt'])"


def install_and_use(folder, requirement, *options):
    run(sys.executable, "-m", "venv", folder / "env")
    python, hotkeel = folder / "env/bin/python", folder / "env/bin/hotkeel"
    run(python, "-m", "pip", "install", *options, requirement, cwd=folder, **CLEAN)
    example = code_blocks("README.md", "python")[0]
    assert_prints_what_it_says(example, run(python, "-c", example, cwd=folder, **CLEAN))

    (folder / "stock.csv").write_text("part,count\nbolt,12\n")
    run(hotkeel, "load", "stock.csv", "--key", "part", "--value", "count", "-o", "stock.hk", cwd=folder, **CLEAN)
    assert run(hotkeel, "get", "stock.hk", "bolt", cwd=folder, **CLEAN).split() == ["part,count", "bolt,12"]
    run(hotkeel, "get", "stock.hk", "nut", cwd=folder, status=1, **CLEAN)
    assert run(python, "-c", READ_THE_COMMANDS_TABLE, cwd=folder, **CLEAN) == "['count'] 12\n"
    return next(folder.glob("env/lib/*/site-packages/hotkeel"))


def test_a_wheel_carries_all_that_it_needs(tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, **CLEAN)
    (wheel,) = tmp_path.glob("hotkeel-*-cp311-abi3-*.whl")
    assert {"hotkeel/py.typed", "hotkeel/_core.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    package = install_and_use(tmp_path, wheel)
    for binary in ("bin/hotkeel", "_core.abi3.so"):
        needed = [line.split() for line in run("ldd", package / binary, **CLEAN).splitlines() if "=>" in line]
        from_the_system = {name.split(".")[0] for name, _, path, *_ in needed if not path.startswith(str(package))}
        assert from_the_system <= {"libc", "libm", "libdl", "librt", "libpthread"}
    if shutil.which("oshrun"):
        example = code_blocks("docs/cluster.md", "python")[0]
        assert_prints_what_it_says(example, run(*TWO_PES, tmp_path / "env/bin/python", "-c", example, **CLEAN))


def test_installing_from_git_without_nvcc_or_open_mpi(tmp_path):
    defines = ("HOTKEEL_CUDA=OFF", "HOTKEEL_CLUSTER=OFF", "CMAKE_C_FLAGS_RELEASE=-O1")  # It builds sooner than -O3.
    install_and_use(tmp_path, f"git+file://{ROOT}", *(f"--config-settings=cmake.define.{each}" for each in defines))
    message = run(tmp_path / "env/bin/python", "-c", "import hotkeel.cluster", cwd=tmp_path, status=1, **CLEAN)
    assert "apt-get install openmpi-bin libopenmpi-dev" in message
