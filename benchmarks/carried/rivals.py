"""The peers on an OpenCL device. Each gives, for a case, a result from each of its methods."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from cl import HERE, Queue, call, fastest

Case = dict[str, Any]
Results = Iterator[dict[str, Any]]

_ROW_MAJOR, _NO_TRANSPOSE, _TRANSPOSE = 101, 111, 112
_COPY = """kernel void copy(global const float4 *from, global float4 *to) {
    to[get_global_id(0)] = from[get_global_id(0)];
}"""
_GROUP = 256
_GRAPH_RUNS = 20


def _inputs(case: Case) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.random(shape, np.float32) * 2 - 1 for shape in case["shapes"]]


def _result(
    case: Case, method: str, seconds: float, output: np.ndarray, expected: np.ndarray
) -> dict[str, Any]:
    error = np.linalg.norm(output - expected) / np.linalg.norm(expected)
    return {"method": method, "seconds": seconds, "is_right": bool(error <= case["tolerance"])}


def _is_plain_gemm(case: Case) -> bool:
    return case["op"] == "gemm" and case["keys"].keys() == {"m", "n", "k"}


def copy(queue: Queue, case: Case) -> Results:
    """Reads half of the case's bytes and writes the other half."""
    items = max(case["bytes"] // 2 // 16 // _GROUP, 1) * _GROUP
    values = np.random.default_rng(0).random(4 * items, np.float32)
    for method in "clEnqueueCopyBuffer", "kernel":
        buffers = queue.buffer(values), queue.buffer(np.zeros_like(values))
        if method == "kernel":
            launch = queue.api.clEnqueueNDRangeKernel, queue.kernel(_COPY, "copy", *buffers)
            seconds = queue.time("run_kernel", *launch, items, _GROUP)
        else:
            seconds = queue.time("copy_buffer", queue.api[method], *buffers, values.nbytes)
        yield _result(case, method, seconds, queue.read(buffers[1], values), values)
        queue.release(*buffers)


class CLBlast:
    def __init__(self, queue: Queue, version: str) -> None:
        """Raises OSError if this version needs a newer C library than the machine has."""
        self._queue, self.name, self.version = queue, f"CLBlast {version}", ""
        self._library = ctypes.CDLL(str(HERE / f"clblast-{version}.so"))

    def results(self, case: Case) -> Results:
        """With B stored either way, and the temporary buffer made beforehand."""
        if not _is_plain_gemm(case):
            return
        queue, (a, b) = self._queue, _inputs(case)
        (m, k), n = a.shape, b.shape[1]
        expected, empty = a.astype(np.float64) @ b, np.zeros((m, n), np.float32)
        for method, flag, stored in (
            ("B plain", _NO_TRANSPOSE, b),
            ("B transposed", _TRANSPOSE, b.T),
        ):
            needed = ctypes.c_size_t()
            problem = _ROW_MAJOR, _NO_TRANSPOSE, flag, m, n, k, 0, k, 0, stored.shape[1], 0, n
            asked = ctypes.byref(queue.handle), ctypes.byref(needed)
            call(self._library.CLBlastSGemmTempBufferSize, *problem, *asked)
            buffers = [
                queue.buffer(x) for x in (a, stored, empty, np.zeros(needed.value + 1, np.uint8))
            ]
            function = self._library.CLBlastSgemmWithTempBuffer
            seconds = queue.time("multiply", function, flag, m, n, k, *buffers)
            yield _result(case, method, seconds, queue.read(buffers[2], empty), expected)
            queue.release(*buffers)


class Cuda:
    name = "cuBLAS, cuDNN"

    def __init__(self) -> None:
        """Raises ImportError without a PyTorch that has CUDA."""
        import torch

        if not torch.cuda.is_available():
            raise ImportError("PyTorch has no CUDA device")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self._torch, self.version = torch, f"of PyTorch {torch.__version__}"

    def results(self, case: Case) -> Results:
        """Replayed from a CUDA graph, and checked against the same call in float64 on the CPU."""
        torch, keys = self._torch, case["keys"]
        arrays = list(map(torch.from_numpy, _inputs(case)))
        if _is_plain_gemm(case):
            function = torch.mm
        elif (
            case["op"] == "depthwise_conv2d"
            and keys.keys() == {"input", "kernel", "padding", "bias", "activation"}
            and keys["activation"] == "relu6"
        ):
            arrays[0] = arrays[0].permute(0, 3, 1, 2)  # stays NHWC in memory
            weights = arrays[1].permute(2, 0, 1)[:, None]
            arrays[1] = weights.contiguous(memory_format=torch.channels_last)

            def function(*tensors: object) -> object:
                options = {"padding": keys["padding"], "groups": keys["input"][3]}
                return torch.nn.functional.conv2d(*tensors, **options).clamp_(0, 6)
        else:
            return
        expected = function(*(x.double() for x in arrays)).numpy()
        on_device = [x.cuda() for x in arrays]
        function(*on_device)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(_GRAPH_RUNS):
                output = function(*on_device)

        def run(count: int) -> None:
            for _ in range(count):
                graph.replay()
            torch.cuda.synchronize()

        seconds = fastest(run) / _GRAPH_RUNS
        yield _result(case, "", seconds, output.cpu().numpy(), expected)
