"""Batching keeps each request's meaning; SCAN keeps its promises; expired keys go."""

import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import SANITIZED, encode, eventually


def fill(link, keys, value="v"):
    assert link("MSET", *(word for key in keys for word in (key, value))) == "OK"


def test_many_clients_pipelines_on_shared_keys(server):
    """Each INCR gives a new number, each client sees its own writes in order, and nobody sees half of an MSET."""

    def work(client, link):
        counts = []
        for turn in range(20):
            mine = f"{client}-{turn}"
            commands = [("INCR", "n"), ("GET", "n"), ("MSET", "x", mine, "y", mine), ("MGET", "x", "y")] * 10
            commands += [("SET", client, mine), ("GET", client), ("DEL", client), ("GET", client)]
            replies = link.pipeline(commands if client % 4 else [("MGET", "x", "y")] * 40)
            assert all(reply[0] == reply[1] for reply in replies if isinstance(reply, list))
            if client % 4:
                assert replies[-4:] == ["OK", mine.encode(), 1, None]
                assert all(count <= int(seen) for count, seen in zip(replies[:-4:4], replies[1:-4:4], strict=True))
                counts += replies[:-4:4]
        assert counts == sorted(counts)
        return counts

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(work, range(16), [server.link() for _ in range(16)]))
    assert sorted(count for counts in results for count in counts) == list(range(1, 12 * 200 + 1))


@pytest.mark.parametrize("options", [(), ("--no-persist",)])
def test_hundreds_of_sockets_at_once_on_several_threads(serve, options):
    server = serve(*options, environment={"HOTKEEL_THREADS": "4"})
    links = [server.link() for _ in range(300)]
    assert all(link("PING") == "PONG" for link in links)
    server.process.send_signal(signal.SIGSTOP)  # It then finds them all ready together.
    for i, link in enumerate(links):
        link.send(("ECHO", i), *([("SET", i, "v" * i * 100), ("INFO", "none"), ("GET", i)] if i % 2 else []))
    for link in links[::7]:
        link.close()
    server.process.send_signal(signal.SIGCONT)
    for i, link in enumerate(links):
        wanted = [b"%d" % i, *(["OK", b"", b"v" * i * 100] if i % 2 else [])]
        assert i % 7 == 0 or [link.read() for _ in wanted] == wanted


def test_watch_loses_no_update(server):
    def work(link):
        for _ in range(30):
            done = None
            while not done:
                _, n = link.pipeline([("WATCH", "n"), ("GET", "n")])
                done = link.pipeline([("MULTI",), ("SET", "n", int(n or 0) + 1), ("EXEC",)])[-1]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [server.link() for _ in range(6)]))
    assert server.link()("GET", "n") == b"180"


def test_requests_in_pieces_and_after_the_client_has_finished(server):
    link = server.link()
    for byte in encode("SET", "a", "x" * 12) + b"GET a\r\n":
        link.send(bytes([byte]))
        time.sleep(0.0002)
    link.send(*[("INCR", "n")] * 5000, b"*2\r\n$3\r\nGET")
    link.socket.shutdown(socket.SHUT_WR)
    assert link.rest() == b"+OK\r\n$12\r\n" + b"x" * 12 + b"\r\n" + b"".join(b":%d\r\n" % (n + 1) for n in range(5000))


def test_a_pipeline_that_is_sent_whole_before_any_reply_is_read(server):
    link, value = server.link(), random.Random(1).randbytes(5000)
    assert link.pipeline([("SET", "a", value), ("GET", "a")] * 6000) == ["OK", value] * 6000


def test_large_values_and_transactions(server):
    link, value = server.link(), random.Random(2).randbytes(20 << 20)
    assert link.pipeline([("SET", "a", value), ("EXPIRE", "a", 100), ("GETEX", "a", "PERSIST")]) == ["OK", 1, value]
    replies = link.pipeline([("MULTI",), *[("INCR", i % 3000) for i in range(9000)], ("DBSIZE",), ("EXEC",)])
    assert replies[-1] == [i // 3000 + 1 for i in range(9000)] + [3001]


@pytest.mark.parametrize("receive_bytes", [None, 4096])
@pytest.mark.parametrize("threads", ["1", "3"])
def test_long_values_keep_their_places_among_other_replies(serve, receive_bytes, threads):
    link = serve("--no-persist", environment={"HOTKEEL_THREADS": threads}).link(receive_bytes=receive_bytes)
    values = {size: random.randbytes(size) for size in (3, 32767, 32768, 100_003, 5_000_011)}
    link.pipeline([("SET", size, value) for size, value in values.items()])
    sizes = random.Random(0).choices([*values], [9, 9, 9, 9, 1], k=60)
    replies = link.pipeline([command for size in sizes for command in (("GET", size), ("STRLEN", size))])
    assert replies == [reply for size in sizes for reply in (values[size], size)]


def test_scan_gives_each_lasting_key_once_while_the_table_grows_and_churns(serve):
    link, lasting = serve("--no-persist").link(), [b"lasting%d" % i for i in range(20000)]
    fill(link, lasting)
    seen, cursor, turn = [], None, 0
    while cursor != b"0":
        cursor, keys = link("SCAN", cursor or 0, "COUNT", 2000, "MATCH", "lasting*")
        seen += keys
        fill(link, [f"passing{turn}-{i}" for i in range(6000)], "v" * 100)
        link("DEL", *(f"passing{turn - 1}-{i}" for i in range(3000)))
        turn += 1
    assert turn > 20 and sorted(seen) == sorted(lasting)


def test_writes_during_the_indexs_growth_are_kept(serve):
    """Past 65,536 keys it grows by degrees, here several times, while keys move, go and expire."""
    link, draw, model = serve("--no-persist").link(), random.Random(1), {}
    for first in range(0, 120_000, 300):
        written = dict.fromkeys(range(first, first + 300), b"v")
        written |= dict.fromkeys(draw.sample(range(first + 300), 8), b"longer than before %d" % first)
        gone = draw.sample(range(first + 300), 8)
        mset = ("MSET", *(word for pair in written.items() for word in pair))
        link.pipeline([mset, ("DEL", *gone[:4]), *(("PEXPIRE", key, 1) for key in gone[4:])])
        model |= written | dict.fromkeys(gone)
        time.sleep(0.002 * (first > 65_000))  # until they have expired
    eventually(lambda: link("DBSIZE") == sum(map(bool, model.values())))
    assert link("MGET", *model) == [*model.values()]
    assert sorted(map(int, link("KEYS", "*"))) == sorted(key for key, value in model.items() if value)


def test_a_trickle_of_expiring_keys_among_many_is_removed(serve):
    link = serve("--no-persist").link()
    fill(link, range(200_000))
    link.pipeline([("PEXPIRE", key, 1 + key % 200) for key in range(5000)])
    eventually(lambda: link("DBSIZE") == 195_000)


def test_expired_keys_are_removed_and_their_memory_comes_back(serve):
    server = serve("--no-persist")
    link = server.link()
    link.pipeline([("SET", "stays", 1), ("SET", "later", 1, "EX", 1000)])
    deadline = int(time.time() * 1000) + 1000
    link.pipeline([("SET", i, "v" * 4000, "PXAT", deadline) for i in range(20000)])
    eventually(lambda: link("DBSIZE") == 2 and int(link.info()["used_memory_dataset"]) < 8 << 20)
    assert link.info()["db0"] == "keys=2,expires=1,avg_ttl=0"
    eventually(lambda: SANITIZED or server.resident_bytes() < 50 << 20)
