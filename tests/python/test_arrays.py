"""Arrays of every library, layout and protocol go in, and results are of the caller's kind."""

import array
import ctypes
import gc
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotkeel as hk
from libraries import ON_GPU, Jax, Torch

DTYPES = ["uint8", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]


@pytest.fixture
def squares():
    with hk.Table(dim=2) as table:
        table.put(range(100), [[key, key * key] for key in range(100)])
        yield table


def square_rows(keys):
    keys = np.asarray(keys, "float32")
    return np.stack([keys, keys * keys], -1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_are_of_the_callers_kind(lib, dtype):
    held_as = "float32" if dtype == "bfloat16" and not lib.has_bfloat16 else dtype
    table = hk.Table(dim=2, dtype=dtype)
    keys = lib.array([2**40, -1], "int64")
    table.put(keys, lib.array([[1, 2], [3, 4]], held_as))
    table.add(keys, lib.array([[1, 1], [0, 0]], held_as))
    rows, found = table.get(lib.array([-1, 5, 2**40], "int64"), default=9)
    assert (lib.dtype(rows), lib.dtype(found)) == (held_as, "bool")
    assert lib.numpy(rows).tolist() == [[3, 4], [9, 9], [2, 3]]
    assert lib.numpy(found).tolist() == [True, False, True]


def test_masks_and_items_are_of_the_callers_kind(lib):
    table = hk.Table(dtype="int64")
    keys = lib.array([2**40, 2**40, 3], "int64")
    table.put([2**40, 7], [2**50, 1])
    assert lib.numpy(table.contains(keys)).tolist() == [True, True, False]
    assert sorted(zip(*map(lib.numpy, table.items(like=keys)), strict=True)) == [(7, 1), (2**40, 2**50)]
    assert lib.numpy(table.delete(keys)).tolist() == [True, False, False]


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0), (2, 3, 4)])
def test_keys_have_any_shape(lib, squares, shape):
    keys = np.arange(int(np.prod(shape))).reshape(shape) + 5
    rows, found = squares.get(lib.array(keys))
    assert_array_equal(lib.numpy(rows), square_rows(keys), strict=True)
    assert_array_equal(lib.numpy(found), np.ones(shape, bool), strict=True)
    squares.put(lib.array(keys), rows)


def test_results_do_not_share_memory(lib, squares):
    results = [squares.get(lib.array(key, "int64")) for key in (3, 500, 4)]
    assert [lib.numpy(found).item() for _, found in results] == [True, False, True]
    assert [lib.numpy(rows).tolist() for rows, _ in results] == [[3, 9], [0, 0], [4, 16]]


@pytest.mark.parametrize(
    "cut", [lambda x: x[1:], lambda x: x[:, ::2], lambda x: x.T, lambda x: x[:, 3], lambda x: x[2]]
)
def test_strided_input(lib, squares, cut):
    keys = np.arange(24, dtype="int32").reshape(4, 6)
    for dtype in ("int32", "int64") if lib.name != "jax" else ("int32",):
        assert_array_equal(lib.numpy(squares.get(cut(lib.array(keys, dtype)))[0]), square_rows(cut(keys)))


def unaligned(values):
    moved = np.zeros(values.nbytes + 1, "uint8")[1:].view(values.dtype)
    moved[:] = values
    return moved


@pytest.mark.parametrize(
    "make",
    [
        unaligned,
        lambda keys: keys.astype(">i8"),
        lambda keys: keys[::-1].copy()[::-1],
        lambda keys: np.frombuffer(keys.tobytes(), "int64"),
        lambda keys: keys.astype("int8"),
        lambda keys: keys.astype(object),
        lambda keys: np.ma.array(keys),
        lambda keys: array.array("q", keys),
        lambda keys: array.array("H", keys),
        lambda keys: memoryview(np.repeat(keys, 2))[::2],
        lambda keys: (ctypes.c_int64 * 3)(*keys),
        lambda keys: tuple(keys),
        lambda keys: range(3, 6),
        lambda keys: pytest.importorskip("pandas").Series(keys, dtype="Int64"),
        lambda keys: pytest.importorskip("pandas").Index(keys),
        lambda keys: pytest.importorskip("polars").Series(keys),
    ],
)
def test_other_host_inputs_give_numpy(squares, make):
    rows, found = squares.get(make(np.array([3, 4, 5])))
    assert type(rows) is type(found) is np.ndarray
    assert_array_equal(rows, square_rows([3, 4, 5]))


def test_contiguous_input_is_not_copied():
    table = hk.Table(dim=8)
    keys, rows = np.arange(100_000), np.ones((100_000, 8), "float32")
    tracemalloc.start()
    table.put(keys, rows)
    table.get(keys, out=rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert keys.size <= peak < 2 * keys.size  # Only `found`.


def test_out_is_written_and_returned(mutable_lib, squares):
    lib = mutable_lib
    out = lib.array(np.zeros((2, 2)), "float32")
    for keys, hits in (([3, 200], [True, False]), (lib.array([200, 7]), [False, True])):
        rows, found = squares.get(keys, out=out)
        assert rows is out
        assert lib.numpy(found).tolist() == hits
    assert lib.numpy(out).tolist() == [[0, 0], [7, 49]]


def test_out_may_be_strided(mutable_lib, squares):
    wide = mutable_lib.array(np.ones((2, 3)), "float32")
    squares.get([2, 3], out=wide[:, 1:])
    assert mutable_lib.numpy(wide).tolist() == [[1, 2, 4], [1, 3, 9]]


def test_out_may_overlap_the_keys(mutable_lib):
    table = hk.Table(dtype="int64")
    table.put(np.arange(5000), -np.arange(5000))
    both = mutable_lib.array(np.arange(5001))
    table.get(both[:-1], out=both[1:])
    assert_array_equal(mutable_lib.numpy(both)[1:], -np.arange(5000))


def test_out_of_a_bfloat16_table(mutable_lib):
    table = hk.Table(dtype="bfloat16")
    table.put([1], [1.5])
    out = mutable_lib.array([0], "bfloat16" if mutable_lib.has_bfloat16 else "float32")
    assert table.get([1], out=out)[0] is out
    assert mutable_lib.numpy(out).tolist() == [1.5]


def test_out_may_be_any_writable_buffer(squares):
    out = array.array("f", [0, 0])
    squares.get(5, out=out)
    assert out.tolist() == [5, 25]


def test_torch_tensors_with_history_or_a_pending_negation():
    lib = Torch()
    table = hk.Table()
    table.put([1, 2], lib.torch.nn.Parameter(lib.array([1, 2], "float32")))
    table.put([3, 4], lib.array([3, 0, 4, 0], "float64").requires_grad_()[::2])
    table.put(5, lib.array(5j, "complex64").conj().imag)
    assert table.get([1, 2, 3, 4, 5])[0].tolist() == [1, 2, 3, 4, -5]
    assert table.get(1, out=lib.array(0j, "complex64").conj().imag)[0].item() == 1
    assert table.get(lib.array([-1, -2])._neg_view())[0].tolist() == [1, 2]
    assert table.get([1, 2], out=lib.array([0, 0], "float32")._neg_view())[0].tolist() == [1, 2]


def test_torch_without_the_exchange_api(squares):
    lib = Torch()

    class OlderTensor(lib.torch.Tensor):
        __dlpack_c_exchange_api__ = None

    rows, _ = squares.get(lib.array([[1, 2], [3, 4]]).as_subclass(OlderTensor)[1])
    assert rows.tolist() == [[3, 9], [4, 16]]


def test_jax_in_32_bit_mode_loses_no_digits():
    lib = Jax()
    table = hk.Table(dtype="int64")
    table.put([1], [2**40 + 1])
    assert lib.numpy(table.get(lib.array([1], "int32"))[0]).tolist() == [2**40 + 1]


class Producer:
    """An array that has nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        assert options.get("stream") != 0
        return self.array.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class OffsetProducer(OldProducer):
    """Moves 16 bytes from the tensor's address to its byte_offset."""

    def __dlpack__(self, stream=None):
        capsule = super().__dlpack__(stream)
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        words = (ctypes.c_uint64 * 6).from_address(
            pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        )
        words[0] -= 16
        words[5] += 16
        return capsule


@pytest.mark.parametrize("producer", [Producer, OldProducer, OffsetProducer])
@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_dlpack_capsules(lib, squares, producer, dtype):
    assert_array_equal(squares.get(producer(lib.array([6, 7], dtype)))[0], square_rows([6, 7]))


class CopyingProducer(Producer):
    def __dlpack__(self, **options):
        return super().__dlpack__(copy=True, **options)


def test_a_producers_copy_is_no_output(squares):
    assert_array_equal(squares.get(CopyingProducer(np.arange(4)))[0], square_rows(range(4)))
    with pytest.raises(ValueError, match="out is read-only, or cannot take a copy"):
        squares.get(np.arange(4), out=CopyingProducer(np.zeros((4, 2), "float32")))


@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_a_capsule_is_consumed_and_its_tensor_released_once(squares, producer):
    keys, capsules = np.arange(4), []

    class Watching(producer):
        def __dlpack__(self, **options):
            capsules.append(super().__dlpack__(**options))
            return capsules[-1]

    references = sys.getrefcount(keys)
    squares.get(Watching(keys))
    assert '"used_dltensor' in repr(capsules[0])
    assert sys.getrefcount(keys) == references
    capsules.clear()
    assert sys.getrefcount(keys) == references


def test_dlpack_flags_and_strides(squares):
    keys, out = np.arange(4), np.zeros((4, 2), "float32")
    assert_array_equal(squares.get(Producer(keys[::2]))[0], square_rows([0, 2]))
    keys.flags.writeable = False
    squares.get(Producer(keys), out=Producer(out))
    assert_array_equal(out, square_rows(keys))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        squares.get(keys, out=Producer(out))


@pytest.mark.slow
@pytest.mark.gpu
def test_a_torch_batch_of_more_than_2_to_the_32_keys():
    torch = Torch().torch
    count = 2**32 + 5
    if torch.cuda.mem_get_info()[0] < 11 * count:
        pytest.skip("needs 48 GB of free GPU memory")
    table = hk.Table(dtype="uint8")
    table.put([0, 1], [3, 4])
    keys = torch.zeros(count, dtype=torch.int64, device="cuda")
    keys[-2], keys[-1] = 1, 2
    rows, found = table.get(keys, default=5)
    assert rows[-3:].tolist() == [3, 4, 5]
    assert found[-3:].tolist() == [True, True, False]
    assert bool((rows[:-2] == 3).all())
    del keys, rows, found
    gc.collect()
    torch.cuda.empty_cache()


def test_torch_host_tensors_with_any_table(squares):
    torch = Torch().torch
    rows, _ = squares.get(torch.tensor([2, 3], pin_memory=ON_GPU))
    assert rows.device.type == "cpu"
    assert rows.tolist() == [[2, 4], [3, 9]]
