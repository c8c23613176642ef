"""The tests run on the device that HOTKEEL_DEVICE names, with each array library that is installed."""

import importlib.util
import os

import pytest
from hypothesis import HealthCheck, settings

import hotkeel as hk
from libraries import LIBRARIES, ON_GPU
from serving import Server, put_tables_on

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--needs", metavar="MODULE", help="exit with status 77, a skip, if this is not installed")
    parser.addoption("--door", choices=["tcp", "socket"], help="make every table on a server, reached this way")


def pytest_sessionstart(session):
    if (needed := session.config.getoption("needs")) and not importlib.util.find_spec(needed):
        pytest.exit(f"skipped: {needed} is not installed", returncode=77)
    try:
        hk.Table().close()
    except hk.Error as why:
        pytest.exit(f"skipped: {why}", returncode=77)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs HOTKEEL_DEVICE=cuda")


@pytest.fixture(scope="session", autouse=True)
def door(request):
    if not (name := request.config.getoption("door")):
        yield
        return
    with Server("--no-persist") as server, pytest.MonkeyPatch.context() as patch:
        put_tables_on(hk.connect(getattr(server, name)), patch)
        yield


@pytest.fixture(params=LIBRARIES)
def lib(request):
    """Each array library: `lib.array(values, dtype)` is on the device under test, and `lib.numpy(array)` comes back."""
    return LIBRARIES[request.param]()


@pytest.fixture(params=["numpy", "torch", "cupy"])
def mutable_lib(request):
    return LIBRARIES[request.param]()


@pytest.fixture(params=["torch", "cupy"])
def stream_lib(request):
    """The libraries that have streams and graphs."""
    if not ON_GPU:
        pytest.skip("needs HOTKEEL_DEVICE=cuda")
    return LIBRARIES[request.param]()
