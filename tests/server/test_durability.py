"""What is answered or seen stays; what is refused never comes back; damage is never taken for a tear."""

import itertools
import os
import random
import resource
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import BUILD, SANITIZED, Error, RefusedError, encode, eventually, int64s

FIXTURES = Path(__file__).parent / "fixtures"


def create(link, name="t"):
    assert not isinstance(link("HK.CREATE", name, "DTYPE", "int64"), Error)


def rows(link, *keys, table="t"):
    return link("HK.GET", table, int64s(*keys))[0]


def test_a_write_is_not_seen_or_answered_before_it_is_synced_typed_or_not(serve):
    server = serve(faulty=True)
    writer, typed, reader, watcher = (server.link() for _ in range(4))
    create(writer)
    writer("SET", "a", "old")
    for link, write in (
        (writer, ("MSET", "a", "x" * (2 << 20), "b", 1)),
        (typed, ("HK.PUT", "t", int64s(1), int64s(2))),
    ):
        before = reader.pipeline([("STRLEN", "a"), ("DBSIZE",), ("KEYS", "b"), ("HK.GET", "t", int64s(1))])
        server.fault("stall-sync")
        link.send(write)
        server.await_stall()
        assert reader.pipeline([("STRLEN", "a"), ("DBSIZE",), ("KEYS", "b"), ("HK.GET", "t", int64s(1))]) == before
        assert link is typed or watcher.pipeline([("WATCH", "b"), ("GET", "b")]) == ["OK", None]
        assert link.is_silent()
        server.fault("stall-sync", on=False)
        assert link.read() in ("OK", [])
    assert watcher.pipeline([("MULTI",), ("SET", "b", 0), ("EXEC",)])[-1] is None
    assert (reader("GET", "b"), rows(reader, 1)) == (b"1", int64s(2))


def test_a_key_renewed_in_time_does_not_vanish_during_the_sync(serve):
    server = serve(faulty=True)
    writer, reader = server.link(), server.link()
    sets = [("SET", key, "old", "PX", 1000) for key in ("renewed", "kept", "rewritten", "left")]
    writer.pipeline([("MULTI",), *sets, ("SET", "late", "old", "PX", 1), ("EXEC",)])
    eventually(lambda: reader("GET", "late") is None)
    server.fault("stall-sync")
    writes = [("EXPIRE", "renewed", 100), ("PERSIST", "kept"), ("SET", "rewritten", 1, "KEEPTTL"), ("SET", "late", 1)]
    writer.send(("MULTI",), *writes, ("SET", "large", "x" * (2 << 20)), ("EXEC",))
    server.await_stall()
    eventually(lambda: reader("GET", "left") is None)
    assert reader("MGET", "renewed", "kept", "rewritten", "late") == [b"old", b"old", None, None]
    assert (sorted(reader("KEYS", "*")), reader("PTTL", "renewed")) == ([b"kept", b"renewed"], 0)
    server.fault("stall-sync", on=False)
    eventually(lambda: reader("TTL", "renewed") > 50)


def test_writers_share_a_sync(serve):
    server = serve(faulty=True)
    first, *others = (server.link() for _ in range(21))
    server.fault("stall-sync")
    first.send(("SET", "a", 1))
    server.await_stall()
    for link in others:
        link.send(*[("INCR", "n"), ("MULTI",), ("INCR", "n"), ("EXEC",)] * 10)
    server.fault("stall-sync", on=False)
    for link in others:
        assert not any(isinstance(link.read(), Error) for _ in range(40))
    assert first.read() == "OK" and int(first.info()["log_syncs"]) <= 4 and first("GET", "n") == b"400"


MIXED = [
    ("GET", "a"),
    ("SET", "a", "new"),
    ("GET", "a"),
    ("MULTI",),
    ("DEL", "a"),
    ("EXEC",),
    ("INCR", "n"),
    ("DBSIZE",),
]


def assert_only_the_writes_fail(link, code):
    replies = [reply.split()[0] if isinstance(reply, Error) else reply for reply in link.pipeline(MIXED)]
    assert replies == [b"old", code, b"old", "OK", "QUEUED", code, code, 1]


@pytest.mark.parametrize(("fault", "code"), [("fail-sync-once", "IOERR"), ("no-memory", "OOM")])
def test_a_refused_write_never_comes_back(serve, fault, code):
    server = serve(faulty=True)
    link = server.link()
    link("SET", "a", "old")
    server.fault(fault)
    assert_only_the_writes_fail(link, code)
    link = server.revive()
    assert link("MGET", "a", "n") == [b"old", None] and "torn" not in server.said()


def test_a_cache_that_is_out_of_memory_keeps_what_it_has(serve):
    server = serve("--no-persist", faulty=True)
    link = server.link()
    link("SET", "a", "old")
    server.fault("no-memory")
    assert_only_the_writes_fail(link, "OOM")
    assert link("DEL", "a") == 1


@pytest.mark.skipif(SANITIZED, reason="the sanitizer reserves terabytes of addresses")
def test_running_out_of_real_memory(serve):
    server = serve(environment={"HOTKEEL_THREADS": "1"})
    link, value = server.link(), "v" * (1 << 20)
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (server.resident_bytes("VmSize") + (40 << 20),) * 2)
    stored = [key for key in range(50) if link("SET", key, value) == "OK"]
    assert 5 < len(stored) < 50 and link("STRLEN", stored[-1]) == len(value)
    assert sorted(map(int, server.revive()("KEYS", "*"))) == stored


def test_a_typed_write_that_fails_leaves_its_neighbours(serve):
    server = serve(faulty=True)
    link = server.link()
    create(link)
    server.fault("no-memory-once")
    add, put = (("HK.ADD", "t", int64s(1), int64s(10)), ("HK.PUT", "t", int64s(2), int64s(5)))
    replies = link.pipeline([add, put, add, ("HK.PUT", "t", b"odd", b""), ("HK.PUT", "none", b"", b""), add])
    assert [isinstance(reply, Error) for reply in replies] == [False, True, False, True, True, False]
    assert rows(link, 1, 2) == rows(server.revive(), 1, 2) == int64s(30, 0)


def test_a_typed_write_killed_while_it_fails_does_not_stop_the_start(serve):
    server = serve(faulty=True)
    link = server.link()
    link("HK.CREATE", "t", "DTYPE", "int64", "CAPACITY", 1)
    server.fault("stall-cut")
    link.send(("HK.PUT", "t", int64s(1, 2), int64s(5, 5)))
    server.await_stall()
    assert rows(server.revive(), 1) == int64s(0) and "torn tail" in server.said()


@pytest.mark.parametrize("loses_power", [False, True])
def test_a_start_that_lacks_memory_drops_no_typed_write(serve, loses_power):
    server = serve(faulty=True)
    link = server.link()
    create(link)
    assert link("HK.PUT", "t", int64s(1), int64s(6)) == []
    server.kill().fault("no-memory")
    if loses_power:
        os.truncate(server.log(), int((server.faults / "synced").read_text().split()[1]))
    with pytest.raises(RefusedError, match=r"cannot apply the record at byte \d+ of .*hklog: out of host memory"):
        server.start()
    assert rows(server.revive(), 1) == int64s(6)


def test_typed_writes_that_keep_failing_cost_the_disk_little(serve):
    server = serve()
    link, keys = server.link(), int64s(*range(50))
    link("HK.CREATE", "t", "DTYPE", "int64", "CAPACITY", 1)
    commands = [("HK.PUT", "t", keys, keys), *[("HK.ADD", "t", int64s(1), int64s(1))] * 4] * 100
    assert [isinstance(reply, Error) for reply in link.pipeline(commands)] == [True, *[False] * 4] * 100
    written = int(Path(f"/proc/{server.process.pid}/io").read_text().split()[3])
    assert written < 10 * sum(len(encode(*command)) for command in commands)
    assert rows(link, 1) == rows(server.revive(), 1) == int64s(400)


def test_a_write_that_cannot_be_taken_back_gets_no_answer(serve):
    server = serve(faulty=True)
    link = server.link()
    link("SET", "a", "old")
    server.fault("fail-cut")
    server.fault("fail-sync-once")
    with pytest.raises(ConnectionError):
        link("SET", "doubtful", 1)
    assert_only_the_writes_fail(server.link(), "IOERR")
    assert server.revive()("SET", "a", 1) == "OK"


def fill_the_disk(server, make_room):
    link, value = server.link(), "v" * 100_000
    create(link)
    link("SET", "a", "old")
    replies = [link("SET", key, value) for key in range(60)]
    stored = replies.count("OK")
    assert 0 < stored < 60 and all(reply.startswith("IOERR") for reply in replies[stored:])
    assert link("HK.PUT", "t", int64s(*range(20000)), int64s(*range(20000))).startswith("IOERR")
    assert link("MGET", "a", 0, stored) == [b"old", value.encode(), None] and "Refusing writes" in server.said()
    make_room()
    assert link("SET", "after", value) == "OK" and "Taking writes again" in server.said()
    return stored


def test_a_limit_on_file_size_refuses_typed_and_other_writes_and_serves_reads(serve):
    server = serve()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2 << 20, resource.RLIM_INFINITY))
    stored = fill_the_disk(
        server, lambda: resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    )
    link = server.revive()
    assert link("DBSIZE") == stored + 2 and rows(link, 7) == int64s(0)


def test_a_full_disk_refuses_typed_and_other_writes_and_serves_reads(serve, tmp_path):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    script = 'mkdir disk && mount -t tmpfs -o size=4m none disk && head -c 2M /dev/zero >disk/ballast && exec "$@"'
    server = serve("--dir", "disk/data", through=["unshare", "-Urm", "sh", "-c", script, "sh"])
    disk = Path(f"/proc/{server.process.pid}/cwd/disk")
    assert server.link()("SET", "large", "v" * 1_200_000) == "OK" and server.link()("SAVE").startswith("IOERR")
    stored = fill_the_disk(server, (disk / "ballast").unlink)
    shutil.copytree(disk / "data", tmp_path / "copy/hotkeel-data", ignore=shutil.ignore_patterns("*.sock"))
    assert serve(folder=tmp_path / "copy").link()("DBSIZE") == stored + 3


def test_deadlines_hold_across_restarts_and_snapshots(serve):
    server = serve()
    link = server.link()
    for prefix in ("saved", "logged"):
        sets = [("SET", f"{prefix}-{name}", 1, "PX", 300) for name in ("goes", "kept", "counted")]
        link.pipeline([("MULTI",), *sets, ("PERSIST", f"{prefix}-kept"), ("INCR", f"{prefix}-counted"), ("EXEC",)])
        link("SET", f"{prefix}-far", 1, "EXAT", 4 * 10**9)
        assert prefix == "logged" or link("SAVE") == "OK"
    server.kill()
    time.sleep(0.31)
    link = server.start().link()
    assert sorted(link("KEYS", "*")) == [b"logged-far", b"logged-kept", b"saved-far", b"saved-kept"]
    assert link("EXPIRETIME", "saved-far") == link("EXPIRETIME", "logged-far") == 4 * 10**9
    eventually(lambda: link.info()["db0"] == "keys=4,expires=2,avg_ttl=0")


def test_a_changed_deadline_is_logged_without_its_value(serve):
    server = serve()
    link, value, far = server.link(), b"v" * 100_000, 4 * 10**9
    keys = ("later", "lasting", "replaced", "deleted", "reborn")
    link.pipeline([("SET", key, value, "EXAT", far) for key in keys])
    before = int(link.info()["aof_current_size"])
    changes = [("PERSIST", "lasting"), ("SET", "replaced", 1, "KEEPTTL"), ("DEL", "deleted", "reborn")]
    changes += [("SET", "reborn", 2, "EXAT", far), ("EXPIRETIME", "later"), ("KEYS", "la*")]
    replies = link.pipeline([("MULTI",), *(("EXPIREAT", key, far + 1) for key in keys), *changes, ("EXEC",)])
    assert (replies[-1][-2], sorted(replies[-1][-1])) == (far + 1, [b"lasting", b"later"])
    assert int(link.info()["aof_current_size"]) - before < 1000
    for _ in "before", "after a restart":
        assert link.pipeline([("EXPIRETIME", key) for key in keys]) == [far + 1, -1, far + 1, -2, far]
        assert link("MGET", *keys) == [value, value, b"1", None, b"2"]
        assert link.info()["db0"] == "keys=4,expires=3,avg_ttl=0"
        link = server.revive()


def test_serving_goes_on_during_a_typed_snapshot(serve):
    server = serve(faulty=True)
    link, saver, adder = (server.link() for _ in range(3))
    create(link)
    link.pipeline([("SET", "a", 1), ("HK.ADD", "t", int64s(1), int64s(1))])
    server.fault("stall-snapshot")
    server.fault("stall-copy")
    saver.send(("SAVE",))
    server.await_stall()
    adder.send(("HK.ADD", "t", int64s(1), int64s(1)))
    create(link, "other")
    assert (link("INCR", "a"), rows(link, 1), link.info()["rdb_bgsave_in_progress"]) == (2, int64s(1), "1")
    assert link("HK.HOLD", "t", "GET", int64s(*range(300_000))) == [2_400_000, 300_000] and adder.is_silent()
    server.fault("stall-copy", on=False)
    assert adder.read() == [] and saver.is_silent()
    adder.send(("HK.DROP", "other"))
    assert adder.is_silent()
    server.fault("stall-snapshot", on=False)
    assert (saver.read(), adder.read()) == ("OK", "OK")
    link = server.revive()
    assert (link("GET", "a"), rows(link, 1), link("HK.LIST")) == (b"2", int64s(2), [b"t"])


def test_a_failed_typed_snapshot_loses_nothing(serve):
    server = serve(faulty=True)
    link = server.link()
    create(link)
    for count in range(1, 4):
        link.pipeline([("INCR", "n"), ("HK.ADD", "t", int64s(1), int64s(1))])
        server.fault("fail-snapshot")
        assert link("SAVE").startswith("IOERR") and not list(server.data.glob("*.hk"))
        if count == 2:
            link = server.revive()
    server.fault("fail-snapshot", on=False)
    assert link("SAVE") == "OK" and len(list(server.data.glob("*.hklog"))) == 1
    link = server.revive()
    assert (link("GET", "n"), rows(link, 1)) == (b"3", int64s(3))


def strings(items):
    return [int64s(0, *itertools.accumulate(map(len, items))), b"".join(items)]


def cache_items(link, name):
    *parts, _ = link("HK.ITEMS", name)
    if len(parts) == 2:
        return sorted(zip(*(memoryview(part).cast("q") for part in parts), strict=True))
    ends = (itertools.pairwise(memoryview(offsets).cast("q")) for offsets in parts[::2])
    return sorted((parts[1][a:b], parts[3][c:d]) for (a, b), (c, d) in zip(*ends, strict=True))


@pytest.mark.parametrize("policy", ["lru", "lfu"])
def test_a_typed_cache_comes_back_with_the_same_keys(serve, policy):
    """Reads, which are not logged, decide what leaves; and some writes name more keys than fit."""
    server, pick = serve(), random.Random(policy)
    link = server.link()
    link("HK.CREATE", "numbers", "DTYPE", "int64", "CAPACITY", 50, "EVICT", policy)
    link("HK.CREATE", "texts", "KEY", "bytes", "DTYPE", "bytes", "CAPACITY", 50, "EVICT", policy)
    for turn in range(3):
        for _ in range(15):
            ids = [pick.choices(range(150), k=pick.choice([3, 3, 20, 120])) for _ in range(3)]
            numbers = [(int64s(*keys), int64s(*pick.choices(range(1000), k=len(keys)))) for keys in ids]
            texts = [*strings([b"%d" % key for key in ids[0]]), *strings([pick.randbytes(key % 9) for key in ids[0]])]
            options = pick.choice(
                [[], ["WITHOUT", "keys"], ["WITHOUT", "stored", "WITHOUT", "keys", "WITHOUT", "rows"]]
            )
            commands = [
                (pick.choice(["HK.PUT", "HK.ADD"]), "numbers", *numbers[0]),
                ("HK.PUTWITH", "numbers", *numbers[1], "KEEP", 1, *options),
                ("HK.ADDWITH", "numbers", *numbers[2], "INSERT", 1),
                ("HK.PUTWITH", "texts", *texts, "KEEP", pick.randrange(2), *options),
                ("HK.GET", "numbers", int64s(*pick.sample(range(150), 40))),
            ]
            replies = link.pipeline(commands)
            assert replies[0] == [] and not any(isinstance(reply, Error) for reply in replies)
            assert (replies[1][0] == b"", replies[1][1] == b"" or not options) == ("stored" in options, True)
        before = [cache_items(link, name) for name in ("numbers", "texts")]
        link = server.revive()
        assert [cache_items(link, name) for name in ("numbers", "texts")] == before and len(before[1]) == 50
        assert turn != 1 or link("SAVE") == "OK"


def test_the_log_is_compacted_by_itself(serve):
    server = serve()
    link = server.link()
    for turn in range(70):
        assert link("SET", turn % 3, bytes([turn]) * (1 << 20)) == "OK"
    eventually(lambda: link.info()["rdb_saves"] == "1" and link.info()["rdb_bgsave_in_progress"] == "0")
    assert sum(file.stat().st_size for file in server.data.iterdir()) < 16 << 20
    assert server.revive()("MGET", 0, 1, 2) == [bytes([turn]) * (1 << 20) for turn in (69, 67, 68)]


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def test_a_torn_tail_is_dropped_and_reported(serve):
    server = serve()
    link = server.link()
    link("SET", "first", 1)
    link("SET", "second", "torn here" * 100)
    log = server.kill().log()
    os.truncate(log, log.read_bytes().index(b"torn here") + 100)
    link = server.start().link()
    assert link("KEYS", "*") == [b"first"] and "Dropped a torn tail of" in server.said() and log.name in server.said()
    link("SET", "third", 3)
    assert sorted(server.revive()("KEYS", "*")) == [b"first", b"third"] and "torn" not in server.said()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda log: flip(log, log.read_bytes().index(b"early")), r"0000000003.hklog is damaged at byte 48,"),
        (lambda log: flip(log, log.read_bytes().index(b"final")), r"0000000003.hklog is damaged at byte \d\d\d,"),
        (lambda log: flip(log, 20), "damaged at byte 0"),
        (lambda log: os.truncate(log.with_name("0000000002.hklog"), 48), "0000000002.hklog is damaged at byte 48"),
        (lambda log: log.with_name("0000000002.hklog").unlink(), "cannot open .*0000000002.hklog"),
        (lambda log: flip(log.with_name("0000000001.hk"), 80), "0000000001.hk"),
        (lambda log: flip(log.with_name("manifest"), 17), "manifest is damaged"),
        (lambda log: log.with_name("manifest").unlink(), "manifest is missing"),
    ],
)
def test_damage_stops_the_start_and_changes_nothing(serve, harm, message):
    server = serve(faulty=True)
    link = server.link()
    link.pipeline([("SET", "saved", 1), ("SAVE",), ("SET", "older", 1)])
    server.fault("fail-snapshot")
    link.pipeline([("SAVE",), ("SET", "early", 1)])
    link("SET", "final", 1)
    harm(server.stop().log())
    before = contents(server.data)
    with pytest.raises(RefusedError, match=message):
        server.start()
    assert contents(server.data) == before


def test_a_start_removes_the_snapshot_that_a_kill_left_unfinished(serve):
    server = serve().kill()
    unfinished, others = server.data / ".hotkeel-0123456789abcdef", server.data / ".hotkeel-notes"
    unfinished.touch()
    others.touch()
    server.start()
    assert (unfinished.exists(), others.exists()) == (False, True)


def test_two_servers_cannot_share_a_directory(serve, tmp_path):
    first = serve()
    with pytest.raises(RefusedError, match="in use by another server"):
        serve("--dir", first.data, folder=tmp_path / "second")
    assert first.link()("SET", "a", 1) == "OK" and (first.data / "hotkeel.sock").exists()


def test_a_typed_seed_is_read_once_and_never_written(serve, tmp_path):
    (tmp_path / "t.csv").write_text("id,count\n1,10\n")
    load = [BUILD / "hotkeel", "load", "t.csv", "--key", "id", "--value", "count", "-o", "t.hk"]
    subprocess.run(load, cwd=tmp_path, check=True, capture_output=True)
    seed = (tmp_path / "t.hk").read_bytes()
    server = serve("t=t.hk")
    server.link()("HK.ADD", "t", int64s(1), int64s(5))
    link = server.revive()
    assert link("SAVE") == "OK" and rows(link, 1) == int64s(15) and (tmp_path / "t.hk").read_bytes() == seed
    assert rows(serve("--no-persist", "t=t.hk").link(), 1) == int64s(10)
    (tmp_path / "t.hk").unlink()
    assert rows(server.revive(), 1) == int64s(15)


def test_a_cache_writes_no_file(serve):
    server = serve("--no-persist")
    assert server.link()("SET", "a", 1) == "OK" and isinstance(server.link()("SAVE"), Error)
    assert server.revive()("DBSIZE") == 0 and not server.data.exists()


def test_a_typed_directory_of_format_1_opens(serve, tmp_path):
    shutil.copytree(FIXTURES / "format-1", tmp_path / "hotkeel-data")
    server = serve()
    link = server.link()
    assert link("MGET", "saved", "deleted", "logged", "marked") == [b"1", None, b"2", b"ends in\xc1"]
    assert (link("DBSIZE"), link("PEXPIRETIME", "logged"), "torn" in server.said()) == (3, 4 * 10**12, False)
    assert link("HK.LIST") == [b"cache", b"late", b"t"] and cache_items(link, "cache") == [(1, 10), (3, 30)]
    assert (rows(link, 1, 2, 3), rows(link, 9, table="late")) == (int64s(11, 0, 30), int64s(90))


def test_a_log_of_version_1_takes_no_more_records(serve, tmp_path):
    shutil.copytree(FIXTURES / "format-1", tmp_path / "hotkeel-data")
    server = serve()
    assert server.link()("PEXPIREAT", "logged", 5 * 10**12) == 1
    assert server.revive()("PEXPIRETIME", "logged") == 5 * 10**12
    old, new = (log.read_bytes() for log in sorted(server.data.glob("*.hklog")))
    assert (old[8], new[8], int64s(5 * 10**12) in old, int64s(5 * 10**12) in new) == (1, 2, False, True)


def test_a_directory_with_a_log_of_version_2_opens(serve, tmp_path):
    shutil.copytree(FIXTURES / "format-2", tmp_path / "hotkeel-data")
    link = serve().link()
    assert link("MGET", "renewed", "kept") == [b"1", b"2"]
    assert (link("PEXPIRETIME", "renewed"), link("PEXPIRETIME", "kept")) == (5 * 10**12, -1)
