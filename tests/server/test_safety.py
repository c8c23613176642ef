"""Defaults, limits, and clients that misbehave. Every socket here is one that the test's own server made."""

import contextlib
import os
import random
import resource
import signal
import socket
import stat
import subprocess

import pytest
from harness import BUILD, SANITIZED, Error, Link, RefusedError, encode, eventually, int64s


def test_the_defaults_are_private(serve):
    server = serve()
    assert f"Serving on 127.0.0.1:{server.port} " in server.said()
    assert stat.S_IMODE(server.data.stat().st_mode) == 0o700
    assert stat.S_IMODE((server.data / "hotkeel.sock").stat().st_mode) == 0o600
    assert stat.S_IMODE(server.log().stat().st_mode) == 0o600
    server.stop()
    assert not (server.data / "hotkeel.sock").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bind", "0.0.0.0"], "needs a password"),
        (["--bind", "::"], "needs a password"),
        (["--port", "65536"], "from 0 to 65535"),
        (["--no-persist", "--dir", "d"], "takes no --dir"),
        (["--password-file", "none"], "cannot read none"),
        (["items"], "is not NAME=TABLE"),
        (["a=x", "a=y"], "given twice"),
        (["--socket", "s" * 200], "1 to 107 bytes"),
        (["--socket", "messages"], "cannot listen on messages"),
        (["--dir", "messages"], "cannot use messages"),
    ],
)
def test_a_wrong_start_says_why(serve, options, message):
    with pytest.raises(RefusedError, match=message):
        serve(*options)


def test_a_port_or_socket_in_use_is_left_alone(serve, tmp_path):
    first = serve("--no-persist", "--socket", tmp_path / "s")
    for options in (["--port", str(first.port)], ["--socket", tmp_path / "s"]):
        with pytest.raises(RefusedError, match="in use"):
            serve(*options, folder=tmp_path / "second")
    with contextlib.closing(Link(tmp_path / "s")) as link:
        assert link("PING") == "PONG"
    first.revive()


def test_password_files_as_editors_save_them(serve, tmp_path):
    for text in (b"open sesame", b"open sesame\n", b"\xef\xbb\xbfopen sesame\r\n\r\n"):
        (tmp_path / "password").write_bytes(text)
        link = serve("--no-persist", "--password-file", "password").link()
        assert link("GET", "a").startswith("NOAUTH") and link("AUTH", "open sesame") == "OK"
    for text, message in [(b"\n", "1 to 1024"), (b"a\nb", "one line"), ("a".encode("utf-16"), "UTF-16")]:
        (tmp_path / "password").write_bytes(text)
        with pytest.raises(RefusedError, match=message):
            serve("--password-file", "password")


def test_what_a_stranger_may_do(serve):
    server = serve(environment={"HOTKEEL_PASSWORD": "sesame"})
    link = server.link()
    assert link.pipeline([("AUTH", "sesame"), ("SET", "a", "v" * 100000), ("MGET", *"b" * 20)])[1] == "OK"
    stranger = server.link()
    for guess in ("sesam", "sesamesesame", ""):
        assert stranger("AUTH", guess).startswith("WRONGPASS")
    assert all(stranger(*line).startswith("NOAUTH") for line in [("GET", "a"), ("INFO",), ("HK.LIST",), ("SHUTDOWN",)])
    flood = server.link(receive_bytes=4096)
    flood.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        flood.send(b"x\n" * (50 << 20))
    assert int(link.info()["mem_clients_normal"]) < 4 << 20


def test_strangers_cannot_crowd_out_a_client(serve):
    server = serve("--buffer-mb", "8", environment={"HOTKEEL_PASSWORD": "sesame"})
    link = server.link()
    link("AUTH", "sesame")
    link.send(encode("SET", "a", "v" * 1_000_000)[:-10])
    for _ in range(80):
        server.link().send(encode(*["x" * 16000] * 10)[:-10])
    watcher = server.link()
    eventually(lambda: watcher("AUTH", "sesame") and int(watcher.info()["evicted_clients"]) > 10)
    link.send(b"v" * 8 + b"\r\n")
    assert link.read() == "OK"


def test_strangers_cannot_take_every_place(serve):
    server = serve("--max-clients", "3", environment={"HOTKEEL_PASSWORD": "sesame"})
    known = [server.link()]
    assert known[0]("AUTH", "sesame") == "OK"
    strangers = [server.link() for _ in range(5)]
    for _ in range(2):
        known.append(server.link())
        assert known[-1]("AUTH", "sesame") == "OK"
    assert all(link.rest() == b"-ERR max number of clients reached\r\n" for link in [*strangers, server.link()])
    assert all(link("PING") == "PONG" for link in known)


def test_an_endless_stream_of_transactions_takes_little_memory(serve):
    link = serve("--buffer-mb", "8").link()
    replies = link.pipeline([("MULTI",), ("SET", "a", "v" * 10000), ("EXEC",)] * 4000)
    assert replies == ["OK", "QUEUED", ["OK"]] * 4000


@pytest.mark.slow
def test_a_stranger_has_ten_seconds(serve):
    server = serve(environment={"HOTKEEL_PASSWORD": "sesame"})
    stranger, known = server.link(), server.link()
    assert known("AUTH", "sesame") == "OK" and stranger.rest() == b"" and known("PING") == "PONG"


@pytest.mark.parametrize("head", [b"POST / HTTP/1.1", b"GET / HTTP/1.1", b"PUT /x HTTP/1.0", b"M-SEARCH *\r\nhost: h"])
def test_an_http_request_closes_the_connection(serve, head):
    server = serve("--no-persist")
    link = server.link()
    link.send(head + b"\r\n\r\nSET planted 1\r\n")
    assert b"OK" not in link.rest()
    assert server.link()("DBSIZE") == 0


def test_no_typed_tables_name_becomes_a_path(serve, tmp_path):
    server = serve("--dir", "inner/../data", folder=(tmp_path / "home/inner").mkdir(parents=True) or tmp_path / "home")
    link, names = server.link(), [b"../escaped", os.fsencode(tmp_path / "absolute"), b"manifest", b"a\r\nrole:x", b".."]
    for name in names:
        link("HK.CREATE", name, "DTYPE", "int64")
        assert link("HK.PUT", name, int64s(1), int64s(2)) == []
    assert link("SAVE") == "OK" and link.info()["role"] == "master"
    assert isinstance(link("CONFIG", "SET", "dir", tmp_path), Error)
    assert server.revive()("HK.LIST") == sorted(names)
    assert os.listdir(tmp_path) == ["home"]
    assert sorted(os.listdir(tmp_path / "home")) == ["data", "faults", "inner", "messages"]


def test_clients_past_the_limit_are_told(serve):
    server = serve("--no-persist", "--max-clients", "3")
    links = [server.link() for _ in range(4)]
    assert links[3].rest() == b"-ERR max number of clients reached\r\n"
    links[0].close()
    eventually(lambda: links[1].info()["connected_clients"] == "2")
    assert server.link()("PING") == "PONG"


def test_a_reply_or_request_past_the_limit_harms_only_its_client(serve):
    server = serve("--buffer-mb", "16")
    link = server.link()
    assert link("SET", "a", "v" * (1 << 20)) == "OK"
    assert link("MGET", *"a" * 5000).startswith("LIMIT")
    assert link.pipeline([("MULTI",), ("INCR", "n"), ("MGET", *"a" * 50), ("EXEC",)])[-1][1].startswith("LIMIT")
    greedy = server.link()
    with pytest.raises(ConnectionError):
        greedy.send(("SET", "b", "v" * (40 << 20)))
    assert "--buffer-mb" in greedy.read()
    claim = server.link()
    claim.send(b"*4000000\r\n$500000000\r\n")
    assert link("MGET", "n", "b") == [b"1", None] and link.info()["evicted_clients"] == "1"
    assert SANITIZED or server.resident_bytes("VmHWM") < 100 << 20


def test_a_thousand_clients_some_slow_leave_memory_bounded(serve):
    """The slow ones ask for 20 GB in all, and read none of it."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = serve()
    links = [server.link(receive_bytes=4096 if i % 10 == 0 else None) for i in range(1000)]
    value = b"v" * 100_000
    links[1]("SET", "large", value)
    slow, stuck, quick = links[::10], links[5::10], [link for i, link in enumerate(links) if i % 5]
    for link in slow:
        link.send(*[("GET", "large")] * 2000)
    for link in stuck:
        link.send(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000000\r\nso far")
    for _ in range(3):
        for link in quick:
            link.send(("INCR", "n"), ("GET", "none"))
        assert all(link.read() > 0 and link.read() is None for link in quick)
    info = links[1].info()
    assert (info["connected_clients"], info["evicted_clients"], links[1]("GET", "n")) == ("1000", "0", b"2400")
    assert int(info["mem_clients_normal"]) < 100 << 20
    assert SANITIZED or server.resident_bytes("VmHWM") < 120 << 20
    assert all(slow[0].read() == value for _ in range(30))


def test_mangled_requests_never_harm_the_server(server):
    pick, keeper = random.Random(3), server.link()
    names = [name for name in keeper("COMMAND", "LIST") if name not in (b"shutdown", b"hk.reserve")]
    words = ["t", "t", "a", 0, 1, -1, 2**63 - 1, "", "*", "EX", "COUNT", "DIM", int64s(1, 2), int64s(0, 8), "x" * 300]
    for _ in range(200):
        lines = [(*pick.choice(names).split(b"|"), *pick.choices(words, k=pick.randrange(5))) for _ in range(20)]
        text = bytearray(b"".join(encode(*line) for line in lines))
        for _ in range(pick.randrange(3)):
            text[pick.randrange(len(text))] = pick.choice(b'*$\r\n-09 "\0\xff')
        with contextlib.closing(Link(server.port)) as link, contextlib.suppress(OSError):
            link.send(bytes(text))
            link.socket.shutdown(socket.SHUT_WR)
            if pick.random() < 0.7:
                link.rest()
    eventually(lambda: keeper.info()["connected_clients"] == "1")
    assert keeper.info()["total_watched_keys"] == "0"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains(serve, how):
    server = serve(faulty=True)
    link, idle = server.link(), server.link()
    assert idle("PING") == "PONG"
    server.fault("stall-sync")
    link.send(*[("INCR", "n"), ("CLIENT", "GETNAME")] * 100)
    server.await_stall()
    server.process.send_signal(how)
    server.fault("stall-sync", on=False)
    assert link.rest() == b"".join(b":%d\r\n$-1\r\n" % (n + 1) for n in range(100))
    assert idle.rest() == b"" and server.process.wait(30) == 0
    assert server.revive()("GET", "n") == b"100" and "torn" not in server.said()


def test_help_names_the_options():
    text = subprocess.check_output([BUILD / "hotkeel", "serve", "--help"], text=True)
    assert all(f"--{name}" in text for name in ["port", "bind", "socket", "dir", "no-persist", "password-file"])
