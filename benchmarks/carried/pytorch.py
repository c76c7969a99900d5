"""cuBLAS and cuDNN in float32, through PyTorch. Each method is replayed from a CUDA graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cl import fastest
from problem import BOUNDS, Methods, Problem

Tensor = Any  # PyTorch may be missing
_GRAPH_RUNS = 10


class Cuda:
    name = "cuBLAS, cuDNN"

    def __init__(self) -> None:
        """Raises ImportError without a PyTorch that has CUDA."""
        import torch

        if not torch.cuda.is_available():
            raise ImportError("PyTorch has no CUDA device")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self._torch, self.note = torch, f"cuBLAS and cuDNN are those of PyTorch {torch.__version__}"

    def gemm(self, problem: Problem) -> Methods:
        torch, (a, b), bias = self._torch, problem.matrices(), self._on_device(problem.bias)
        x, flipped = self._on_device(a), self._on_device(b.swapaxes(-1, -2)).mT
        for way, w in ("B plain", self._on_device(b)), ("B transposed", flipped):
            product = (
                partial(torch.matmul, x, w) if bias is None else partial(torch.addmm, bias, x, w)
            )
            yield self._timed(way, partial(self._activated, problem, product))
            if problem.activation == "relu" and bias is not None:
                yield self._timed(f"{way}, fused", partial(torch._addmm_activation, bias, x, w))

    def conv2d(self, problem: Problem) -> Methods:
        return self._convolve(problem, problem.to_nchw(problem.inputs[1]), problem.keys["groups"])

    def depthwise_conv2d(self, problem: Problem) -> Methods:
        weights = problem.to_nchw(problem.inputs[1][None])[0]
        return self._convolve(problem, weights[:, None], len(weights) // problem.keys["multiplier"])

    def _convolve(self, problem: Problem, weights: np.ndarray, groups: int) -> Methods:
        """In either layout, whichever the case has."""
        torch, (image, padding), keys = self._torch, problem.image(), problem.keys
        rest = self._on_device(problem.bias), keys["stride"], padding, keys["dilation"], groups
        tensors = self._on_device(image), self._on_device(weights)
        for layout, order in ("NCHW", torch.contiguous_format), ("NHWC", torch.channels_last):
            x, w = (tensor.contiguous(memory_format=order) for tensor in tensors)
            apart = partial(self._activated, problem, partial(torch.conv2d, x, w, *rest))
            yield self._timed(layout, apart, problem.from_nchw)
            if problem.activation in ("relu", "relu6"):
                fused = partial(torch.cudnn_convolution_relu, x, w, *rest)
                if problem.activation == "relu6":
                    fused = partial(self._activated, problem, fused)
                yield self._timed(f"{layout}, fused", fused, problem.from_nchw)

    def _activated(self, problem: Problem, function: Callable[[], Tensor]) -> Tensor:
        if problem.activation == "hard_swish":
            return self._torch.nn.functional.hardswish(function(), inplace=True)
        bounds = BOUNDS.get(problem.activation)
        return function().clamp_(*bounds) if bounds else function()

    def _on_device(self, array: np.ndarray | None) -> Tensor:
        return None if array is None else self._torch.from_numpy(array).cuda().contiguous()

    def _timed(
        self,
        method: str,
        function: Callable[[], Tensor],
        arrange: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> tuple[str, float, Callable[[], np.ndarray]]:
        cuda, graph = self._torch.cuda, self._torch.cuda.CUDAGraph()
        function()
        cuda.synchronize()
        with cuda.graph(graph):
            for _ in range(_GRAPH_RUNS):
                output = function()

        def run(count: int) -> None:
            for _ in range(count):
                graph.replay()
            cuda.synchronize()

        return method, fastest(run) / _GRAPH_RUNS, lambda: arrange(output.cpu().numpy())
