"""A read with large results holds up only the other commands of its own table."""

import pytest
from harness import Error, eventually, int64s

COUNT, DIM = 20_000, 128
KEYS, ROWS = int64s(*range(COUNT)), bytes(COUNT * DIM * 8)


@pytest.fixture
def server(serve):
    server = serve(faulty=True)
    link = server.link()
    link.pipeline([("HK.CREATE", "t", "DTYPE", "int64", "DIM", DIM, "INDEX", "ordered"), ("HK.CREATE", "other")])
    assert link("HK.PUT", "t", KEYS, ROWS) == []
    return server


def stalled_reader(server, *commands):
    link = server.link()
    server.fault("stall-items")
    link.send(*commands)
    server.await_stall()
    return link


@pytest.mark.parametrize("holds", [False, True])
def test_others_are_served_during_a_long_typed_read(server, holds):
    link, waiters = server.link(), [server.link() for _ in range(3)]
    reader = stalled_reader(server, ("HK.HOLD", "t", "ITEMS") if holds else ("HK.ITEMS", "t"), ("PING",))
    waiters[0].send(("HK.DROP", "t"))
    waiters[1].send(("HK.STATS", "t"))
    waiters[2].send(("SAVE",))
    assert link.pipeline([("INCR", "n"), ("HK.PUT", "other", int64s(1), bytes(4))]) == [1, []]
    assert link("HK.CONTAINS", "t", int64s(1, -1)) == [b"\1\0"] and "keys=1," in link.info()["table0"]
    assert all(each.is_silent() for each in [reader, *waiters])
    server.fault("stall-items", on=False)
    assert reader.read() == ([len(KEYS), len(ROWS), 8] if holds else [KEYS, ROWS, int64s(COUNT)])
    assert (reader.read(), waiters[0].read(), waiters[2].read()) == ("PONG", "OK", "OK") and waiters[1].read()
    assert not holds or reader("HK.FETCH", 0, 8, 16) == int64s(1, 2)
    assert server.revive()("HK.LIST") == [b"other"]


def test_a_long_typed_read_comes_after_the_writes_being_synced(server):
    writer, reader = server.link(), server.link()
    server.fault("stall-sync")
    writer.send(("HK.DELETE", "t", int64s(*range(-300_000, 1))), ("HK.DROP", "t"))
    server.await_stall()
    reader.send(("HK.ITEMS", "t"))
    assert reader.is_silent()
    server.fault("stall-sync", on=False)
    reply = reader.read()
    assert "no table" in reply if isinstance(reply, Error) else reply[2] == int64s(COUNT - 1)


def test_a_long_typed_read_outlives_its_client_and_keeps_its_place_in_a_transaction(server):
    link = server.link()
    clients = link.info()["connected_clients"]
    stalled_reader(server, ("PING",), ("HK.ITEMS", "t")).close()
    eventually(lambda: link.info()["connected_clients"] == clients)
    server.fault("stall-items", on=False)
    commands = [("MULTI",), ("HK.ITEMS", "t"), ("HK.RESERVE", "other", 1_100_000), ("INCR", "n"), ("EXEC",)]
    assert link.pipeline(commands)[-1] == [[KEYS, ROWS, int64s(COUNT)], [], 1]
    assert link.pipeline([("HK.RESERVE", "other", 1_200_000), ("PING",)]) == [[], "PONG"]


def test_long_typed_reads_in_a_row_let_a_waiting_write_in(server):
    reader, writer = stalled_reader(server, *[("HK.HOLD", "t", "ITEMS")] * 2), server.link()
    writer.send(("HK.DELETE", "t", int64s(0)))
    assert server.link()("PING") == "PONG" and writer.is_silent()
    server.fault("stall-items", on=False)
    assert [reader.read()[0], reader.read()[0]] == [8 * COUNT, 8 * COUNT - 8]
