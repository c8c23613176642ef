"""What bench/server.py asks of both servers, as the forms that bench/server_load.c fills in."""

from dataclasses import dataclass, replace

UNITS = ("keys/s", "median us", "p99 us", "longest us")
NEW, SAME = "@" * 8, "#" * 8
ROW = "r" * 64
OK, NULL, FLAG = "+OK\r\n", "$-1\r\n", ":?\r\n"


def bulk(text: str) -> str:
    return f"${len(text)}\r\n{text}\r\n"


def array(*texts: str) -> str:
    return f"*{len(texts)}\r\n" + "".join(map(bulk, texts))


def value(size: int = 64) -> str:
    return SAME.ljust(size, "v") if size >= len(SAME) else "v" * size


@dataclass(frozen=True)
class Family:
    """Keys that are stored before a case runs. By default there are --keys of them."""

    prefix: str = "hotkeel:"
    value: str = value()
    count: int = 0
    lifetime: str = ""

    def fill(self) -> "Case":
        width = max(min(1000, (1 << 20) // len(self.value)), 1)
        if self.lifetime:
            return pipelined("fill", f"SET K V {self.lifetime}", OK, self, width, 4)
        return replace(mset(width, self), connections=4)


PLAIN = Family()
EXPIRING = Family("expires:", count=100_000, lifetime="EX 90000")
COUNTERS = Family("counter:", "5000000000", 100_000)


@dataclass(frozen=True)
class Case:
    name: str
    request: str
    reply: str
    steps: int = 1  # Keys or commands in a round trip.
    connections: int = 50
    family: Family = PLAIN
    skew: int = 1
    units: tuple[str, ...] = UNITS[:1]
    for_valkey: "Case | None" = None

    @property
    def writes(self) -> bool:
        return any(word in self.request[:200] for word in ("SET", "PUT", "CR", "EXPIRE", "GETEX"))


def pipelined(name: str, lines: str, reply: str, family: Family = PLAIN, depth: int = 37, clients: int = 13) -> Case:
    """In the lines, K is another key of the family, k the same one again, and V its value."""
    words = {"K": family.prefix + NEW, "k": family.prefix + SAME, "V": family.value}
    request = "".join(array(*(words.get(word, word) for word in line.split())) for line in lines.split(";"))
    if reply == "...":
        return Case(name, request * depth + array("ECHO", "the end"), "..." + bulk("the end"), depth, clients, family)
    return Case(name, request * depth, reply * depth, depth, clients, family)


def get(name: str, depth: int, clients: int, family: Family = PLAIN) -> Case:
    return pipelined(f"get-{name}", "GET K", bulk(family.value), family, depth, clients)


def put(name: str, depth: int, clients: int, family: Family = PLAIN) -> Case:
    return pipelined(f"set-{name}", "SET K V", OK, family, depth, clients)


def mget(width: int, clients: int = 8) -> Case:
    return Case(
        f"mget-{width}", array("MGET", *[PLAIN.prefix + NEW] * width), array(*[value()] * width), width, clients
    )


def mset(width: int, family: Family = PLAIN, clients: int = 8) -> Case:
    request = array("MSET", *[family.prefix + NEW, family.value] * width)
    return Case(f"mset-{width}", request, OK, width, clients, family)


def hk_get(width: int, clients: int = 8) -> Case:
    request, reply = array("HK.GET", "items", NEW * width), array(ROW * width, "\1" * width)
    return Case(f"hk.get-{width}", request, reply, width, clients, for_valkey=mget(width, clients))


def hk_put(width: int, clients: int = 8) -> Case:
    request = array("HK.PUT", "items", NEW * width, ROW * width)
    return Case(f"hk.put-{width}", request, array(), width, clients, for_valkey=mset(width, clients=clients))


HEADLINES = [
    *(replace(case("alone", 1, 1), units=UNITS[1:3]) for case in (get, put)),
    *(case("50-clients", 1, 50) for case in (get, put)),
    *(case(f"pipelined-{depth}", depth, 50) for case in (get, put) for depth in (16, 64, 256)),
    mget(1000),
    hk_get(1000),
]

VALUE, NUMBER = bulk(value()), ":??????????\r\n"
SCAN = pipelined("scan-default", f"SCAN {NEW}999", "...", depth=1)
COMMANDS = [
    pipelined("get-missing", f"GET missing:{NEW}", NULL),
    pipelined("strlen", "STRLEN K", ":64\r\n"),
    pipelined("exists", "EXISTS K", ":1\r\n"),
    pipelined("type", "TYPE K", "+string\r\n"),
    pipelined("memory-usage", "MEMORY USAGE K", "..."),
    pipelined("set-nx", "SET K V NX", NULL),
    pipelined("set-xx-get", "SET K V XX GET", VALUE),
    pipelined("set-ifeq", "SET K V IFEQ V", OK),
    pipelined("setnx", "SETNX K V", ":0\r\n"),
    pipelined("getset", "GETSET K V", VALUE),
    pipelined("del-and-set", "DEL K; SET k V", FLAG + OK),
    pipelined("getdel-and-msetnx", "GETDEL K; MSETNX k V", "..."),
    pipelined("set-to-expire-at-once", f"SET brief:{NEW} V PX 5", OK),
    pipelined("setex", "SETEX K 90000 V", OK, EXPIRING),
    pipelined("getex", "GETEX K EX 90000", VALUE, EXPIRING),
    pipelined("expire", "EXPIRE K 90000", ":1\r\n", EXPIRING),
    pipelined("persist-and-expire", "PERSIST K; EXPIRE k 90000", FLAG * 2, EXPIRING),
    pipelined("ttl", "TTL K", ":?????\r\n", EXPIRING),
    pipelined("incr", "INCR K", NUMBER, COUNTERS),
    pipelined("decrby", "DECRBY K 3", NUMBER, COUNTERS),
    pipelined("incr-of-one-key", "INCR counter:00000000", NUMBER, COUNTERS),
    pipelined("incrbyfloat", "INCRBYFLOAT K 1", bulk("?" * 10), COUNTERS),
    pipelined("transaction", "MULTI; SET K V; GET k; EXEC", OK + "+QUEUED\r\n" * 2 + "*2\r\n" + OK + VALUE),
    pipelined("watched-transaction", "WATCH K; MULTI; SET k V; EXEC", "...", depth=1),
    pipelined("set-and-time", "SET K V; TIME", "..."),
    *(pipelined(f"scan-{n}", f"SCAN {NEW}999 COUNT {n}", "...", depth=7 if n < 999 else 1) for n in (10, 1009)),
    replace(SCAN, steps=100, for_valkey=replace(SCAN, steps=10)),  # For each key: the default COUNTs differ.
    pipelined("keys", "KEYS hotkeel:*777", "...", depth=1, clients=1),
    pipelined("ping", "PING", "+PONG\r\n"),
    pipelined("dbsize", "DBSIZE", "..."),
    pipelined("time", "TIME", "..."),
    pipelined("hello", "HELLO 2", "..."),
    pipelined("client-info", "CLIENT INFO", "..."),
    pipelined("config-get", "CONFIG GET max*", "..."),
    pipelined("info", "INFO", "...", depth=1),
    pipelined("command-docs", "COMMAND DOCS get set", "..."),
]

SIZED = [Family(f"size{n}:", value(n), min(100_000, 100_000_000 // n)) for n in (1, 1021, 65_537, 4_000_037)]
LONG_KEYS = Family("k" * 991, count=50_000)
SHAPES = [
    *(
        case(f"{len(family.value)}-bytes", max(min(37, 200_000 // len(family.value)), 1), 7, family)
        for family in SIZED
        for case in (get, put)
    ),
    *(
        pipelined(f"expire-{len(family.value)}-bytes", "EXPIRE K 90000", ":1\r\n", family, clients=3)
        for family in SIZED[1:3]
    ),
    *(case("999-byte-keys", 37, 13, LONG_KEYS) for case in (get, put)),
    *(replace(case("skewed", 37, 13), skew=8) for case in (get, put)),
    *(case(f"{clients}-clients", 1, clients) for clients in (3, 997) for case in (get, put)),
    *(case("alone-pipelined-3001", 3001, 1) for case in (get, put)),
    *(case(width, clients=8 if width < 999 else 1) for width in (3, 101, 100_003) for case in (mget, mset)),
    *(case(width, clients=8 if width < 999 else 1) for width in (1, 3, 101, 100_003) for case in (hk_get, hk_put)),
    # Given 2 seconds, it meets a packing of the values. It comes last, since it leaves keys missing.
    replace(pipelined("churn", "DEL K; SET K V", FLAG + OK), units=UNITS[3:]),
]
