"""Long values are not copied on their way in or out, so each must stay where it is for as long as it is needed."""

import random

import pytest
from harness import Error, eventually

SIZES = [0, 3, 8191, 8192, 8193, 20_001, 70_000]


def draw_commands(draw, count):
    def value():
        return draw.randbytes(draw.choice(SIZES))

    def key():
        return b"k%d" % draw.randrange(6)

    forms = [
        lambda: ("SET", key(), value()),
        lambda: ("MSET", key(), value(), key(), value(), key(), value()),
        lambda: ("GETSET", key(), value()),
        lambda: ("GET", key()),
        lambda: ("MGET", key(), key(), key()),
        lambda: ("EXPIRE", key(), 1000),
        lambda: ("DEL", key()),
        lambda: ("FLUSHALL",),
    ]
    return [form() for form in draw.choices(forms, [9, 5, 5, 9, 5, 5, 3, 1], k=count)]


def expect(model, name, *args):
    old = model.get(args[0]) if args else None
    if name in ("SET", "MSET", "GETSET"):
        model.update(zip(args[::2], args[1::2], strict=True))
    elif name == "DEL":
        model.pop(args[0], None)
    elif name == "FLUSHALL":
        model.clear()
    elif name == "MGET":
        return [model.get(key) for key in args]
    return old if "GET" in name else int(old is not None) if name in ("DEL", "EXPIRE") else "OK"


@pytest.mark.parametrize("options", [[], ["--no-persist"]])
@pytest.mark.parametrize("threads", ["1", "3"])
def test_pipelines_of_long_values_act_like_a_dict(serve, options, threads):
    server, draw, model = serve(*options, environment={"HOTKEEL_THREADS": threads}), random.Random(3), {}
    link = server.link()
    for _ in range(40):
        commands = draw_commands(draw, draw.randrange(1, 30))
        assert link.pipeline(commands) == [expect(model, *command) for command in commands]
    many = {b"many%d" % i: draw.randbytes(9000) for i in range(150)}
    model |= many
    replies = link.pipeline([("MSET", *(word for pair in many.items() for word in pair)), ("KEYS", "*")])
    assert sorted(replies[1]) == sorted(model)
    assert (link if options else server.revive())("MGET", *model) == [*model.values()]


def test_a_slow_reader_gets_the_value_as_it_was(server):
    writer, reader = server.link(), server.link(receive_bytes=4096)
    old = random.randbytes(9 << 20)
    writer("SET", "a", old)
    reader.send(("GET", "a"))
    eventually(lambda: writer.info()["keyspace_hits"] == "1")
    assert writer.pipeline([("SET", "a", bytes(len(old))), ("FLUSHALL",)]) == ["OK", "OK"]
    assert reader.read() == old


def test_a_writer_may_send_more_or_leave_during_the_sync(serve):
    server = serve(faulty=True)
    reader, first, second = server.link(), random.randbytes(1_100_000), random.randbytes(40_000)
    for key, leaves in ("stays", False), ("leaves", True):
        writer = server.link()
        server.fault("stall-sync")
        writer.send(("SET", key, first))
        server.await_stall()
        writer.send(("SET", "second", second))
        if leaves:
            writer.close()
        assert reader.pipeline([("EXISTS", key), ("PING",)]) == [0, "PONG"]
        server.fault("stall-sync", on=False)
        assert leaves or [writer.read(), writer.read()] == ["OK", "OK"]
        eventually(lambda key=key: reader("MGET", key, "second") == [first, second])


def test_a_reply_past_its_limit_leaves_nothing_in_the_next(serve):
    link, value = serve("--no-persist", "--buffer-mb", "16").link(), random.randbytes(1 << 20)
    link.pipeline([("SET", "a", value), ("SET", "b", value[:9000])])
    first, refused, *rest = link.pipeline([("GET", "b"), ("MGET", *"a" * 9), ("ECHO", "x" * 9000), ("GET", "b")])
    assert isinstance(refused, Error) and [first, *rest] == [value[:9000], b"x" * 9000, value[:9000]]
