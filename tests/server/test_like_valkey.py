"""The same requests go to a real Valkey and to hotkeel, and must get the same replies and errors."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import BUILD, VALKEY, Link, encode, eventually

pytestmark = pytest.mark.skipif(not VALKEY, reason="needs valkey-server")
FAR = 4_000_000_000  # seconds since 1970
KEYS = ["a", "b", "c", "ab", "b]", "", b"\0\xff\r\n", "k" * 70]
NUMBERS = [0, 1, -1, 7, 2**63 - 1, -(2**63), 2**63, "007", "+1", "-0", " 1", "1 ", "", "x"]
FLOATS = ["1.5", "-1.5", "1e3", "0.1", "3.0e-2", "-1e-30", "1e5000", "inf", "nan", "0x10", ".", "1e400"]
VALUES = [*NUMBERS, *FLOATS, b"\xc1", b"ends in the mark\xc1", b"\0" * 9 + b"\xc1", "v" * 300]
PATTERNS = [
    "*",
    "a*",
    "?",
    "*b*",
    "[ab]",
    "[^a]*",
    "[a-c]?",
    "[c-a]",
    "b\\]",
    "b[\\]]",
    "[",
    "[a",
    "**k",
    "\\",
    "",
    "[]",
]


@pytest.fixture
def valkey(tmp_path):
    processes, links = [], []

    def connect():
        with contextlib.suppress(OSError):
            links.append(Link(tmp_path / "valkey.sock"))
        return links

    def link(*options):
        if not processes:
            line = [VALKEY, "--port", "0", "--unixsocket", "valkey.sock", "--save", "", "--databases", "1", *options]
            processes.append(subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.DEVNULL))
        return eventually(connect)[-1]

    yield link
    for each in links:
        each.close()
    for process in processes:
        process.kill()
        process.wait()


def random_command(pick):
    """Times are far from each other and from now, so the two clocks cannot disagree."""
    key, value, several = pick.choice(KEYS), pick.choice(VALUES), pick.choices(KEYS, k=pick.randint(1, 4))
    odd = [0, -5, 2**63 - 1, -(2**63), "x", 10**17]
    later = pick.randrange(1, 10**6) * 1000
    times = {"EX": later, "PX": later * 1000, "EXAT": FAR + later // 10**8 * 1000, "PXAT": FAR * 1000 + later // 10**8}
    times = {form: pick.choice(odd if pick.random() < 0.15 else [time]) for form, time in times.items()}
    if pick.random() < 0.1:
        times |= {"EXAT": 1, "PXAT": 1}
    words = [["NX"], ["xx"], ["GET"], ["KEEPTTL"], ["PERSIST"], ["IFEQ", value], ["EX"], ["what"], *times.items()]
    options = [word for option in pick.choices(words, k=pick.choice([0, 1, 1, 1, 2, 3])) for word in option]
    conditions = pick.choices(["NX", "XX", "GT", "lt", "what"], k=pick.choice([0, 0, 1, 1, 2]))
    pairs = [word for each in several for word in (each, pick.choice(VALUES))]
    command = pick.choice(
        [
            *[["SET", key, pick.choice(VALUES), *options]] * 6,
            *([name, key] for name in ["GET", "get", "GETDEL", "STRLEN", "TYPE", "INCR", "DECR", "PERSIST"]),
            *([name, key] for name in ["TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME"]),
            *([name, key, value] for name in ["SETNX", "GETSET", "INCRBY", "DECRBY", "INCRBYFLOAT"]),
            *([name, *several] for name in ["MGET", "DEL", "UNLINK", "EXISTS", "TOUCH"]),
            ["MSET", *pairs],
            ["MSETNX", *pairs],
            ["GETEX", key, *options],
            ["SETEX", key, times["EX"], value],
            ["PSETEX", key, times["PX"], value],
            ["EXPIRE", key, times["EX"], *conditions],
            ["PEXPIRE", key, times["PX"], *conditions],
            ["EXPIREAT", key, times["EXAT"], *conditions],
            ["PEXPIREAT", key, times["PXAT"], *conditions],
            ["KEYS", pick.choice(PATTERNS)],
            ["SCAN", 0, "MATCH", pick.choice(PATTERNS), "COUNT", 1000],
            ["DBSIZE"],
            pick.choice([["FLUSHDB"], ["PING"], ["ECHO", value], ["SELECT", value], ["NOSUCH", *several]]),
            pick.choice([["MULTI"], ["MULTI"], ["DISCARD"], ["UNWATCH"], ["WATCH", *several]]),
            ["EXEC"],
        ]
    )
    slip = pick.random()
    return command[:-1] or command if slip < 0.02 else [*command, "more"] if slip < 0.04 else command


def agree(command, ours, theirs):
    name = str(command[0]).upper()
    if ours[0] != theirs[0] or ours == theirs:
        return ours == theirs
    if name in ("TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME") and ours[0] == b":" and min(ours[1], theirs[1]) > 0:
        return abs(ours[1] - theirs[1]) <= (60_000 if name[0] == "P" else 60)
    if name == "SCAN" and ours[0] == b"*":
        return ours[1][0] == theirs[1][0] and agree(["KEYS"], ours[1][1], theirs[1][1])
    return name == "KEYS" and ours[0] == b"*" and sorted(ours[1]) == sorted(theirs[1])


def compare(commands, ours, theirs, queued=None):
    queued = [] if queued is None else queued
    for command, mine, real in zip(commands, *(link.pipeline(commands, True) for link in (ours, theirs)), strict=True):
        if command[0] == "EXEC" and mine[0] == real[0] == b"*" and mine[1] and real[1]:
            for inner in zip(queued[-len(real[1]) :], mine[1], real[1], strict=True):
                assert agree(*inner), inner
        else:
            assert agree(command, mine, real), (command, mine, real)
        if real == (b"+", "QUEUED"):
            queued.append(command)


@pytest.mark.parametrize("protocol", [2, 3])
def test_random_pipelines_of_two_clients(server, valkey, protocol):
    pick, clients = random.Random(protocol), [(server.link(), valkey(), []) for _ in range(2)]
    for ours, theirs, _ in clients:
        ours("HELLO", protocol)
        theirs("HELLO", protocol)
    for _ in range(300):
        compare([random_command(pick) for _ in range(pick.choice([1, 5, 50]))], *pick.choice(clients))


def test_mistakes_and_greetings(serve, valkey):
    lines = """PING a b|SELECT 1|SELECT -1|FLUSHALL what|FLUSHDB ASYNC|FLUSHDB SYNC x|MSET a|MSET a 1 b|EXEC|DISCARD|
        SCAN x|SCAN -1|SCAN 0 COUNT 0|SCAN 0 COUNT x|SCAN 0 MATCH|SCAN 0 WHAT 1|SCAN 0 TYPE nosuch|SET a 1|
        SCAN 0 TYPE string|SCAN 0 TYPE hash|SCAN 99999999999999999999|AUTH x|AUTH a b|AUTH a b c|AUTH default any|
        HELLO 4|HELLO x|HELLO 3 WHAT|HELLO 3 AUTH a|HELLO 3 AUTH a b|HELLO 2 SETNAME|CLIENT|CLIENT WHAT|CLIENT GETNAME|
        CLIENT SETNAME|CLIENT SETNAME me|CLIENT GETNAME|CLIENT SETNAME é|CLIENT SETINFO LIB-NAME x|CLIENT SETINFO a b|
        CLIENT SETINFO lib-ver é|CLIENT ID 1|COMMAND WHAT|COMMAND INFO nosuch|COMMAND DOCS nosuch|
        COMMAND GETKEYS MSET a 1 b 2|COMMAND GETKEYS PING|COMMAND GETKEYS nosuch|COMMAND GETKEYS GET|CONFIG|CONFIG GET|
        CONFIG GET nosuch|CONFIG GET databases|CONFIG GET SAVE|CONFIG GET timeou?|INFO nosuch|TIME x|MULTI|MULTI|EXEC|
        MULTI|WATCH a|EXEC|MULTI|SAVE|EXEC|MULTI|EXEC x|EXEC|MULTI|SET a 2|RESET|GET a|CLIENT GETNAME|MULTI|EXEC|
        READONLY|READWRITE|MEMORY|MEMORY USAGE none|MEMORY USAGE none SAMPLES 0|MEMORY USAGE a SAMPLES x|
        MEMORY USAGE a SAMPLES -1|MEMORY USAGE a b|MEMORY USAGE a SAMPLES|
        MULTI|SET a 3|CLIENT SETNAME it|CLIENT GETNAME|KEYS *|EXEC|SHUTDOWN what|BGSAVE a b|QUIT"""
    commands = [line.split() for line in lines.split("|")]
    compare(
        [["x" * 200, "y" * 100, "z" * 100, "w"], ["a\r\nb", b"c\0d"], ["CLIENT|ID"], *commands],
        serve().link(),
        valkey(),
    )


def test_every_shared_command_has_the_same_arity_and_keys(serve, valkey):
    ours, theirs = serve().link(), valkey()
    shared = [row for row in ours("COMMAND") if not row[0].startswith(b"hk.")]
    assert len(shared) > 50
    for row, real in zip(shared, theirs("COMMAND", "INFO", *(row[0] for row in shared)), strict=True):
        assert (row[:2], row[3:6], "write" in row[2]) == (real[:2], real[3:6], "write" in real[2])


def test_the_password(serve, valkey):
    server, theirs = serve(environment={"HOTKEEL_PASSWORD": "sesame"}), valkey("--requirepass", "sesame")
    lines = "GET a|PING|NOSUCH|GET|MULTI|EXEC|HELLO 3|AUTH|AUTH no|HELLO 3 AUTH default no|AUTH sesame|GET a|AUTH no|"
    lines += "GET a|RESET|GET a|AUTH other sesame|AUTH default sesame|GET a"
    compare([line.split() for line in lines.split("|")], server.link(), theirs)
    for text in (b"*11\r\n", b"*1\r\n$16385\r\n"):
        assert last_words(server.link(), text) == last_words(valkey(), text)


def test_keys_expire_alike(server, valkey):
    ours, theirs = server.link(), valkey()
    compare([["SET", key, 5, "PX", 600] for key in "abcdefgw"] + [["PERSIST", "g"], ["WATCH", "w"]], ours, theirs)
    time.sleep(0.61)
    lines = "MULTI|PING|EXEC|GET a|INCR b|TTL b|SET c 1 KEEPTTL|TTL c|DEL d|SETNX e 1|EXPIRE f 100|GET g|KEYS *"
    compare([line.split() for line in lines.split("|")], ours, theirs)


def last_words(link, text):
    link.send(text)
    return link.rest()


def test_broken_and_inline_requests(serve, valkey):
    server = serve("--no-persist")
    broken = [b"*x\r\n", b"*1\r\n+a\r\n", b"*1\r\n$-1\r\n", b"*1\r\n$x\r\n", b"*1\r\n$536870913\r\n", b"*01\r\n"]
    broken += [b"*99999999999\r\n", b"*1\r\n$4\r\nPINGxx", b'ECHO "a\r\n', b"ECHO 'a\r\n", b"a" * 70000]
    fine = [
        b"*0\r\n",
        b"*-1\r\n",
        b"\r\n",
        b"  \t \n",
        b"PING\n",
        b'ECHO "a b\\x41\\n\\q\\""\r\n',
        b"ECHO 'a\\'\\n'\r\n",
    ]
    fine += [b'ECHO a"b c"\r\n', b'ECHO ""\r\n', b'ECHO "a"b\r\n', b'ECHO "\\xZZ"\r\n']
    for text in [encode("PING") + text for text in broken] + [text + encode("QUIT") for text in fine]:
        assert last_words(server.link(), text) == last_words(valkey(), text), text[:40]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_benchmark_leaves_no_server_behind(tmp_path, ending):
    def children():
        return Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text().split()

    line = [sys.executable, "-B", Path(__file__).parents[2] / "bench/server.py", "--build", BUILD, "--dir", tmp_path]
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as bench:
        assert bench.stdout.readline() and bench.stdout.readline()
        started = children()
        bench.send_signal(ending)
    assert len(started) >= 2
    eventually(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in started))
    assert ending == signal.SIGKILL or not any(tmp_path.iterdir())
