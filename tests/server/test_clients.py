"""Unchanged clients do their usual jobs."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest
import redis
import redis.asyncio
from harness import BUILD, VALKEY, encode


def run(program, server, *args, text=None):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    line = [program, "-p", str(server.port), *args]
    done = subprocess.run(line, input=text, capture_output=True, timeout=60, check=True)
    assert done.stderr == b""
    return done.stdout.decode()


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py(serve, protocol):
    server = serve(environment={"HOTKEEL_PASSWORD": "sesame"})
    with redis.Redis("127.0.0.1", server.port, password="sesame", protocol=protocol, client_name="me") as r:
        assert r.ping() and r.set("a", b"\0\xff", ex=100) and r.get("a") == b"\0\xff" and 0 < r.ttl("a") <= 100
        assert r.pipeline().incr("n").incrby("n", 2).mget("n", "none").execute() == [1, 3, [b"3", None]]
        assert r.pipeline(transaction=False).mset({f"k{i}": i for i in range(500)}).dbsize().execute() == [True, 502]
        assert sorted(r.scan_iter("k4?")) == [b"k4%d" % i for i in range(10)]

        def double(pipe):
            n = int(pipe.get("n"))
            if n == 3:
                server.link().pipeline([("AUTH", "sesame"), ("INCR", "n")])
            pipe.multi()
            pipe.set("n", 2 * n)

        r.transaction(double, "n")
        assert r.get("n") == b"8"
        with pytest.raises(redis.ResponseError, match="not an integer"):
            r.incr("a")
        info = r.info()
        assert info["db0"] == {"keys": 502, "expires": 1, "avg_ttl": 0} and info["used_memory"] > 0
        assert 0 < info["latency_percentiles_usec_writes"]["p50"] <= info["latency_percentiles_usec_writes"]["p99.9"]
        assert r.client_info()["name"] == "me" and "me" in [client["name"] for client in r.client_list()]
        assert r.command()["mset"]["step_count"] == 2 and r.command_count() == len(r.command())
        assert r.config_get("append*") == {"appendfsync": "always", "appendonly": "yes"}
        assert r.save() and r.flushdb() and r.dbsize() == 0
    with (
        redis.Redis("127.0.0.1", server.port, protocol=protocol, retry=None) as r,
        pytest.raises(redis.AuthenticationError),
    ):
        r.ping()


def test_redis_py_with_its_defaults_on_both_sockets(serve):
    server = serve()

    async def count():
        async with redis.asyncio.Redis(host="127.0.0.1", port=server.port) as r:
            return await asyncio.gather(*(r.incr("n") for _ in range(50)))

    assert sorted(asyncio.run(count())) == list(range(1, 51))
    with redis.Redis(unix_socket_path=str(server.data / "hotkeel.sock")) as r:
        assert r.get("n") == b"50"


def test_redis_py_is_told_how_to_pipeline_typed_writes(serve):
    with redis.Redis("127.0.0.1", serve().port) as r:
        with pytest.raises(redis.ResponseError, match=r"pipeline\(transaction=False\)"):
            r.pipeline().set("a", 1).execute_command("HK.CREATE", "t").execute()
        assert r.pipeline().dbsize().execute_command("HK.LIST").execute() == [0, []]


def test_hiredis(server):
    lines = subprocess.check_output([BUILD / "hiredis_client", str(server.port)], text=True).splitlines()
    assert [line.strip() for line in lines] == [
        *["OK", "v0l nil", "OK", "QUEUED", "QUEUED", "1 42", "1"],
        "ERR wrong number of arguments for 'incr' command",
    ]


def newest(name):
    """Valkey's build of a program is much newer than most systems' own, and sends other commands."""
    return str(Path(VALKEY).with_name(f"valkey-{name}")) if VALKEY else f"valkey-{name}"


@pytest.mark.parametrize("cli", ["redis-cli", newest("cli")], ids=["redis", "valkey"])
def test_redis_cli(serve, cli):
    server = serve()
    load = b"".join(encode("SET", f"key{i}", i) for i in range(20000))
    assert "errors: 0, replies: 20000" in run(cli, server, "--pipe", text=load)
    assert run(cli, server, text=b"get key7\nincr key7\n").split() == ["7", "8"]
    assert run(cli, server, "-3", "mget", "key1", "none").split() == ["1"]
    assert len(set(run(cli, server, "--scan", "--pattern", "key1*").split())) == 11111
    assert "20000 strings" in run(cli, server, "--bigkeys")
    assert "20000 strings with 480000 bytes" in run(cli, server, "--memkeys")
    assert "key [key ...]" in run(cli, server, text=b"help mget\n")
    run(cli, server, "shutdown")
    assert server.process.wait(30) == 0


@pytest.mark.parametrize("benchmark_program", ["redis-benchmark", newest("benchmark")], ids=["redis", "valkey"])
def test_redis_benchmark(server, benchmark_program):
    output = run(benchmark_program, server, "-t", "ping,set,get,incr,mset", "-n", "2000", "-P", "8", "--csv")
    assert len(output.splitlines()) == 7
    assert int(server.link()("GET", "counter:__rand_int__")) >= 2000
