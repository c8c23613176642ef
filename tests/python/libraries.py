"""One face for NumPy, PyTorch, CuPy and JAX, so that a test runs with each."""

import contextlib
import os

import numpy as np
import pytest

ON_GPU = os.environ.setdefault("HOTKEEL_DEVICE", "cpu").startswith("cuda")
SPIN_CYCLES = 200_000_000  # About a tenth of a second.


class NumPy:
    name = "numpy"
    has_bfloat16 = False

    def array(self, values, dtype=None):
        return np.array(values, dtype)

    def numpy(self, array):
        """Also checks that the array is of this library, and on the device under test."""
        assert isinstance(array, np.ndarray)
        return array

    def dtype(self, array):
        return str(array.dtype).removeprefix("torch.")


class Torch(NumPy):
    name = "torch"
    has_bfloat16 = True

    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.device = "cuda" if ON_GPU else "cpu"

    def array(self, values, dtype=None):
        if dtype == "bfloat16":
            return self.array(values, "float32").bfloat16()
        return self.torch.from_numpy(np.array(values, dtype)).to(self.device)

    def numpy(self, array):
        assert type(array) is self.torch.Tensor
        assert array.device.type == self.device
        return (array.float() if array.dtype == self.torch.bfloat16 else array).cpu().numpy()

    @contextlib.contextmanager
    def side_stream(self):
        """Yields a function that says whether the stream is idle."""
        self.torch.cuda.synchronize()
        stream = self.torch.cuda.Stream()
        with self.torch.cuda.stream(stream):
            yield stream.query

    def keep_busy(self):
        self.torch.cuda._sleep(SPIN_CYCLES)

    def capture(self, work):
        """Gives what `work` returned, and a function that replays it."""
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            result = work()
        return result, graph.replay


class CuPy(NumPy):
    name = "cupy"

    def __init__(self):
        if not ON_GPU:
            pytest.skip("needs HOTKEEL_DEVICE=cuda")
        self.cupy = pytest.importorskip("cupy")

    def array(self, values, dtype=None):
        return self.cupy.asarray(np.array(values, dtype))

    def numpy(self, array):
        assert type(array) is self.cupy.ndarray
        return array.get()

    @contextlib.contextmanager
    def side_stream(self):
        self.cupy.cuda.Device().synchronize()
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            yield lambda: stream.done

    def keep_busy(self):
        body = f"long long start = clock64(); while (clock64() - start < {SPIN_CYCLES}) {{}}"
        self.cupy.RawKernel(f'extern "C" __global__ void spin() {{ {body} }}', "spin")((1,), (1,), ())

    def capture(self, work):
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                result = work()
            finally:
                graph = stream.end_capture()
        return result, graph.launch


class Jax(NumPy):
    name = "jax"
    has_bfloat16 = True

    def __init__(self):
        self.jax = pytest.importorskip("jax")
        self.device = self.jax.devices("gpu" if ON_GPU else "cpu")[0]

    def array(self, values, dtype=None):
        with self.jax.enable_x64(True):
            return self.jax.device_put(np.array(values, dtype), self.device)

    def numpy(self, array):
        assert isinstance(array, self.jax.Array)
        assert array.device == self.device
        return np.asarray(array).astype("float32") if array.dtype == "bfloat16" else np.asarray(array)


LIBRARIES = {library.name: library for library in (NumPy, Torch, CuPy, Jax)}
