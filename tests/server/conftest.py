import os
import subprocess

import pytest
from harness import BUILD, VALKEY, Server


def pytest_addoption(parser):
    parser.addoption("--needs-valkey", action="store_true", help="exit with status 77, a skip, without valkey-server")


def pytest_sessionstart(session):
    if session.config.getoption("needs_valkey") and not VALKEY:
        pytest.exit(f"skipped: run scripts/install-valkey {BUILD}", returncode=77)
    device = os.environ.get("HOTKEEL_DEVICE", "cpu")
    if subprocess.run([BUILD / "hotkeel", "info", "--device", device], capture_output=True, check=False).returncode:
        pytest.exit(f"skipped: there is no {device}", returncode=77)


@pytest.fixture
def serve(tmp_path):
    """Starts a server in the test's folder, and ends it cleanly afterwards."""
    servers = []

    def start(*options, folder=tmp_path, **more):
        servers.append(Server(folder, *options, **more))
        return servers[-1].start()

    yield start
    for server in servers:
        for fault in server.faults.glob("stall-*"):
            fault.unlink()
        server.stop()


@pytest.fixture(params=["durable", "cache"])
def server(request, serve):
    return serve("--no-persist") if request.param == "cache" else serve()
