"""Random histories of writes, flushes, dropped and recreated tables, faults, snapshots that stall or fail, and kills.
The server must always hold exactly the writes that it answered without an error."""

import random

import pytest
from harness import Error, int64s

KEYS, TABLES, SLOTS = range(30), ["a", "b", "c"], range(8)


class Model:
    def __init__(self):
        self.keys, self.tables = {}, {}

    def apply(self, name, *args):
        if name == "SET":
            self.keys[args[0]] = args[1]
        elif name == "DEL":
            self.keys.pop(args[0], None)
        elif name == "FLUSHDB":
            self.keys.clear()
        elif name == "HK.CREATE":
            self.tables[args[0]] = {}
        elif name == "HK.DROP":
            del self.tables[args[0]]
        else:
            table = self.tables[args[0]]
            for slot, number in zip(*(memoryview(part).cast("q") for part in args[1:]), strict=True):
                table[slot] = number + (table.get(slot, 0) if name == "HK.ADD" else 0)

    def verify(self, link):
        assert link("MGET", *KEYS) == [self.keys.get(key) for key in KEYS] and link("DBSIZE") == len(self.keys)
        assert link("HK.LIST") == [name.encode() for name in sorted(self.tables)]
        for name, table in self.tables.items():
            assert link("HK.GET", name, int64s(*SLOTS))[0] == int64s(*(table.get(slot, 0) for slot in SLOTS))


def random_write(pick, typed):
    key, table, size = pick.choice(KEYS), pick.choice(TABLES), pick.choice([0, 5, 5, 200_000])
    writes = [*[("SET", key, pick.randbytes(size))] * 12, *[("DEL", key)] * 3, ("FLUSHDB",)]
    if typed:
        arrays = int64s(*pick.sample(SLOTS, 2)), int64s(key, 1)
        create = ("HK.CREATE", table, "DTYPE", "int64", "CAPACITY", 6, "INDEX", pick.choice(["hash", "ordered"]))
        writes += [*[("HK.ADD", table, *arrays), ("HK.PUT", table, *arrays)] * 6, create, create, ("HK.DROP", table)]
    return pick.choice(writes)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_a_typed_history_survives_faults_and_kills(serve, seed):
    pick, server, model = random.Random(seed), serve(faulty=True), Model()
    link = server.link()
    for _ in range(12):
        snapshot_fault = pick.choice([None, "stall-copy", "stall-snapshot", "fail-snapshot"])
        is_stalled = False
        for _ in range(pick.randrange(1, 12)):
            if pick.random() < 0.3:
                server.fault(pick.choice(["fail-sync-once", "no-memory-once"]))
            if pick.random() < 0.3:
                if snapshot_fault:
                    server.fault(snapshot_fault)
                    is_stalled = snapshot_fault.startswith("stall")
                link("BGSAVE")
            writes = [random_write(pick, typed=not is_stalled) for _ in range(pick.choice([1, 4, 30]))]
            for write, reply in zip(writes, link.pipeline(writes), strict=True):
                if not isinstance(reply, Error):
                    model.apply(*write)
            model.verify(link)
            if is_stalled and pick.random() < 0.4:
                server.fault(snapshot_fault, on=False)
                is_stalled = False
        model.verify(link := server.revive())
