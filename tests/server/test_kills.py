"""The server is killed at random moments, under concurrent writers, a reader and snapshots. Every other time, what it
had not synced is also torn, as by a power cut. Each writer's data must then be as after some prefix of its writes, no
shorter than what was acknowledged or seen."""

import contextlib
import itertools
import os
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Error, int64s

SLOTS = 40


class Writer:
    """Write number n depends only on n, and also stores n, so the model can catch up with whatever survived."""

    def __init__(self, name):
        self.name, self.model, self.applied, self.promised, self.sent = name, {}, 0, 0, 0

    def changes(self, n):
        pick = random.Random(f"{self.name}{n}")
        return [(pick.randrange(SLOTS), pick.choice([0, 1, 30, 30, 300, 5000])) for _ in range(3)]

    def work(self, link):
        for depth in itertools.cycle([1, 1, 3, 10]):
            writes = [self.commands(self.sent + 1 + i) for i in range(depth)]
            self.sent += depth
            link.send(*itertools.chain(*writes))
            for n, commands in enumerate(writes, self.sent - depth + 1):
                assert not any(isinstance(link.read(), Error) for _ in commands)
                self.promised = n

    def verify(self, link, seen):
        survived = self.latest(link)
        assert max(self.promised, seen) <= survived <= self.sent
        for n in range(self.applied + 1, survived + 1):
            self.apply(n)
        assert self.stored(link) == [self.model.get(slot, self.absent) for slot in range(SLOTS)]
        self.applied = self.promised = self.sent = survived


class KeyWriter(Writer):
    absent = None

    def commands(self, n):
        keyed = [(f"{self.name}:{slot}", size) for slot, size in self.changes(n)]
        writes = [("SET", key, b"%d" % n * size, "EX", 10**5) if size else ("DEL", key) for key, size in keyed]
        return [("MULTI",), ("INCR", self.name), *writes, ("EXEC",)]

    def apply(self, n):
        self.model |= {slot: b"%d" % n * size or None for slot, size in self.changes(n)}

    def latest(self, link):
        return int(link("GET", self.name) or 0)

    def stored(self, link):
        return link("MGET", *(f"{self.name}:{slot}" for slot in range(SLOTS)))


class TableWriter(Writer):
    """Its writes are sums, so one that is applied twice shows."""

    absent = 0

    def commands(self, n):
        slots, steps = zip((-1, 1), *self.changes(n), strict=True)
        return [("HK.ADD", self.name, int64s(*slots), int64s(*steps))]

    def apply(self, n):
        for slot, step in self.changes(n):
            self.model[slot] = self.model.get(slot, 0) + step

    def latest(self, link):
        return struct.unpack("<q", link("HK.GET", self.name, int64s(-1))[0])[0]

    def stored(self, link):
        return list(struct.unpack(f"<{SLOTS}q", link("HK.GET", self.name, int64s(*range(SLOTS)))[0]))


def until_it_dies(work, *args):
    with contextlib.suppress(OSError):
        work(*args)


def look_on(link, writers, seen, pick):
    while True:
        seen |= {writer: writer.latest(link) for writer in writers}
        if pick.random() < 0.05:
            link("BGSAVE")


def cut_the_power(server, pick):
    """Each sector after the last sync is kept or lost, and so is the file's length."""
    log = server.log()
    inode, synced = map(int, (server.faults / "synced").read_text().split())
    synced = synced if inode == log.stat().st_ino else 48
    size = len(log.read_bytes().rstrip(b"\0"))
    with log.open("r+b") as file:
        for sector in range(synced // 512 * 512, size, 512):
            if pick.random() < 0.3:
                file.seek(max(sector, synced))
                file.write(bytes(sector + 512 - file.tell()))
    if pick.random() < 0.3:
        os.truncate(log, pick.randint(synced, max(size, synced)))


@pytest.mark.parametrize("kills", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_kills_lose_no_acknowledged_write(serve, kills):
    pick, server = random.Random(kills), serve(faulty=True)
    writers = [*(KeyWriter(f"keys{i}") for i in range(3)), *(TableWriter(f"table{i}") for i in range(2))]
    link = server.link()
    link.pipeline([("HK.CREATE", writer.name, "DTYPE", "int64") for writer in writers[3:]])
    link("MSET", *(word for i in range(20000) for word in (f"ballast{i}", i)))
    for kill in range(kills):
        seen = dict.fromkeys(writers, 0)
        with ThreadPoolExecutor(len(writers) + 1) as pool:
            jobs = [pool.submit(until_it_dies, writer.work, server.link()) for writer in writers]
            jobs.append(pool.submit(until_it_dies, look_on, server.link(), writers, seen, random.Random(kill)))
            time.sleep(pick.uniform(0, 0.1))
            server.process.kill()
            server.process.wait()
        for job in jobs:
            job.result()
        if kill % 2:
            cut_the_power(server, pick)
        link = server.kill().start().link()
        for writer in writers:
            writer.verify(link, seen[writer])
    assert all(writer.applied > kills for writer in writers)
    assert link("MGET", *(f"ballast{i}" for i in range(20000))) == [b"%d" % i for i in range(20000)]
