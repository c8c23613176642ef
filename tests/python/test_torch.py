"""hotkeel.torch: its operators pass PyTorch's checks, compile and replay, and its module acts as PyTorch's does."""

import copy
import inspect
import io
import pathlib
import runpy
import subprocess
import sys

import pytest

import hotkeel as hk
from libraries import ON_GPU

DEVICE = "cuda" if ON_GPU else "cpu"
EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    with module.device(DEVICE):
        yield module


@pytest.fixture
def hkt(torch):
    import hotkeel.torch

    return hotkeel.torch


@pytest.fixture
def table(torch):
    table = hk.Table(8)
    table.put(torch.arange(50) << 40, torch.randn(50, 8))
    return table


def test_hotkeel_alone_imports_no_framework():
    code = "import sys, hotkeel; hotkeel.Table(2).pool([1]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_opcheck(torch, hkt, table):
    ops, known = torch.ops.hotkeel, hkt._describe(table)
    keys, offsets = torch.randint(60, (12,)) << 40, torch.tensor([0, 0, 5, 12])
    x = torch.randn(12, requires_grad=True)
    pairs = hk.Table(dtype="bfloat16", key="pair")
    for op, arguments in [
        (ops.get, (keys.view(3, 4).t(), *known, -1.5)),
        (ops.get, (keys.view(6, 2), *hkt._describe(pairs), 0)),
        (ops.pool, (keys, *known, offsets, "mean", x.detach(), 0, True)),
        (ops.pool, (keys.view(3, 4), *known, None, "max", None, None, False)),
        (ops.scan, (x, "sum", True, False, offsets, None, torch.float64, None)),
        (ops.scan, (keys.view(3, 4) > 0, "sum", False, True, None, None, None, 0)),
        (ops.topk, (x, 6, True, True, None, offsets)),
        (ops.topk, (keys.view(3, 4), 2, False, True, offsets[:3], None)),
    ]:
        torch.library.opcheck(op.default, arguments)


def test_gradients(torch, hkt):
    x, offsets = torch.randn(12, dtype=torch.float64, requires_grad=True), torch.tensor([0, 0, 2, 12])
    assert torch.autograd.gradcheck(lambda x: hkt.scan(x, exclusive=True, offsets=offsets), x)
    assert torch.autograd.gradcheck(lambda x: hkt.topk(x.view(3, 4), 2)[0], x)
    assert torch.autograd.gradcheck(lambda x: hkt.topk(x, 3, offsets=offsets)[0].clamp(min=-100), x)


def request_by(hkt, table):
    bag = hkt.EmbeddingBag(table)

    def request(history, lengths, candidates):
        users = bag(history, hkt.scan(lengths, exclusive=True))
        rows, found = hkt.get(table, candidates)
        return *hkt.topk((users[:, None] * rows).sum(-1), 3), found

    return request


def draw_request(torch, users):
    return torch.randint(60, (4 * users,)) << 40, torch.full((users,), 4), torch.randperm(60)[:20] << 40


def grow(torch, table):
    rebuilds = table.stats()["rebuilds"]
    table.put(torch.arange(200_000) << 40, torch.randn(200_000, 8))
    assert table.stats()["rebuilds"] > rebuilds


@pytest.mark.parametrize(
    "options",
    [{"backend": "aot_eager"}, pytest.param({"mode": "reduce-overhead"}, marks=[pytest.mark.gpu, pytest.mark.slow])],
)
def test_compile_whole(torch, hkt, table, options):
    request = request_by(hkt, table)
    compiled = torch.compile(request, fullgraph=True, **options)
    for step, users in enumerate([5, 5, 5, 9, 7, 5]):
        if step == 4:
            grow(torch, table)
        inputs = draw_request(torch, users)
        torch.testing.assert_close(compiled(*inputs), request(*inputs))


@pytest.mark.gpu
def test_a_graph_replays_after_growth(torch, hkt, table):
    request, inputs, graph = request_by(hkt, table), draw_request(torch, 5), torch.cuda.CUDAGraph()
    request(*inputs)
    with torch.cuda.graph(graph):
        outputs = request(*inputs)
    grow(torch, table)
    for given, new in zip(inputs, draw_request(torch, 5), strict=True):
        given.copy_(new)
    graph.replay()
    torch.testing.assert_close(outputs, request(*inputs))


def test_an_operator_outlives_its_table(torch, hkt):
    closed = hk.Table(8)
    closed.close()
    for known in (hkt._describe(hk.Table(8)), hkt._describe(closed)):
        with pytest.raises(hk.Error, match="closed"):
            torch.ops.hotkeel.get(torch.arange(3), *known, 0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("way", ["export", "trace"])
def test_an_exported_graph_reads_no_table_of_another_process(torch, hkt, table, way, monkeypatch):
    bag, ids = hkt.EmbeddingBag(table), torch.arange(6).view(2, 3) << 40
    if way == "export":
        graph = torch.export.export(bag, (ids,)).module()
    else:
        graph = torch.jit.trace(lambda ids: hkt.pool(table, ids, op="mean"), ids)
    assert torch.equal(graph(ids), bag(ids))
    monkeypatch.setattr(hkt, "_PROCESS_MARK", hkt._PROCESS_MARK + hkt._SERIALS)
    with pytest.raises((hk.Error, RuntimeError), match="another process"):
        graph(ids)


@pytest.mark.parametrize(
    "options", [{}, {"mode": "sum", "padding_idx": -3}, {"mode": "max", "include_last_offset": True}]
)
def test_the_module_matches_pytorchs(torch, hkt, options):
    weight, ids = torch.randn(20, 6), torch.randint(20, (60,))
    offsets = torch.tensor([0, 0, 7, 8, 30, 60][: 6 if "include_last_offset" in options else 5])
    ours, theirs = (kind.EmbeddingBag.from_pretrained(weight, **options) for kind in (hkt, torch.nn))
    calls = [(ids.view(12, 5),), (ids, offsets), (ids.int(), offsets.int())]
    jagged = torch.nested.nested_tensor_from_jagged(ids, torch.tensor([0, 0, 7, 60]))
    calls.append((jagged,))
    if ours.mode == "sum":
        calls += [(ids, offsets, torch.randn(60)), (jagged, None, jagged.float())]
    for name in torch.nn.EmbeddingBag.__constants__:
        assert getattr(ours, name) == getattr(theirs, name)
    for call in calls:
        torch.testing.assert_close(ours(*call), theirs(*call))


def test_the_module_takes_raw_ids_and_keeps_its_rows(torch, hkt):
    ids, weight = torch.tensor([-(2**63), 2**63 - 1, -1]), torch.randn(3, 4, dtype=torch.bfloat16)
    bag, loaded, file = (
        hkt.EmbeddingBag.from_pretrained(weight, ids=ids),
        hkt.EmbeddingBag(0, 4, dtype=torch.bfloat16),
        io.BytesIO(),
    )
    loaded.table.put([5], [[1, 1, 1, 1]])
    torch.save(bag.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for module in (bag, loaded, copy.deepcopy(bag)):
        assert torch.equal(module(torch.stack((ids, torch.full((3,), 5)), 1)), weight)


def test_the_module_has_pytorchs_arguments_and_defaults(torch, hkt):
    def arguments(function):
        given = inspect.signature(function).parameters.values()
        return [(argument.name, argument.default) for argument in given if argument.kind != argument.KEYWORD_ONLY]

    for method in ("from_pretrained", "forward"):
        assert arguments(getattr(hkt.EmbeddingBag, method)) == arguments(getattr(torch.nn.EmbeddingBag, method))
    assert arguments(hkt.EmbeddingBag)[2:] == arguments(torch.nn.EmbeddingBag)[2:]


def test_the_module_loads_pytorchs_state(torch, hkt):
    ours, theirs = (torch.nn.Sequential(kind.EmbeddingBag(20, 6)) for kind in (hkt, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    ids = torch.randint(20, (5, 4))
    torch.testing.assert_close(ours(ids), theirs(ids))


@pytest.mark.parametrize("evict", [None, "lru"])
def test_a_state_that_does_not_fit_changes_nothing(torch, hkt, evict):
    bag = hkt.EmbeddingBag(hk.Table(2, key="uint64", capacity=3, evict=evict))
    bag.table.put([2**63 + 1], [[1, 2]])
    for ids, rows in [([1, 2], (3, 2)), ([1, 2], (2, 3)), ([1, 2, 3, 4], (4, 2)), ([0.5], (1, 2)), ([-1], (1, 2))]:
        with pytest.raises((ValueError, TypeError)):
            bag.load_state_dict({"_extra_state": {"ids": torch.tensor(ids), "rows": torch.ones(rows)}})
        assert [part.tolist() for part in bag.table.items()] == [[2**63 + 1], [[1, 2]]]


def test_padding_may_be_any_uint64(torch, hkt):
    table, ids = hk.Table(1, key="uint64"), [2**64 - 1, 7]
    table.put(ids, [[1], [2]])
    for padding, expected in zip(ids, [2, 1], strict=True):
        assert hkt.EmbeddingBag(table, padding_idx=padding)(torch.tensor([ids], dtype=torch.uint64)).item() == expected
    with pytest.raises(ValueError, match="padding is -1"):
        hkt.pool(table, torch.tensor([7]), padding=-1)


def test_the_module_refuses_what_it_cannot_do(torch, hkt, table):
    ids = torch.arange(4)
    for call, error in [
        (lambda: hkt.EmbeddingBag(4, 4, max_norm=1.0), ValueError),
        (lambda: hkt.EmbeddingBag(table, 5), ValueError),
        (lambda: hkt.EmbeddingBag(hk.Table(4, "int32")), TypeError),
        (lambda: hkt.EmbeddingBag(table)(ids), ValueError),
        (lambda: hkt.EmbeddingBag(table)(ids, ids[:1], ids.float()), NotImplementedError),
    ]:
        with pytest.raises(error):
            call()


@pytest.mark.parametrize("name", ["recommender", "point_in_time"])
def test_example(torch, name, capsys):
    """Each compares its answers with plain PyTorch's."""
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert "agree" in capsys.readouterr().out
