"""Runs the ONNX graph of a CNN, whose batch norms are folded, through PyTorch's cuDNN path."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pytorch import Cuda, Tensor

Node = dict[str, Any]


class Graphs(Cuda):
    def time(self, nodes: list[Node], folder: Path) -> list[dict[str, object]]:
        """In both memory formats, with and without cuDNN's fused bias, add and ReLU."""
        torch, arrays = self._torch, dict(np.load(folder / "tensors.npz"))
        expected, results = np.load(folder / "expected.npy"), []
        formats = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
        for (layout, order), fuses in product(formats.items(), (False, True)):
            known = {name: self._constant(array, order) for name, array in arrays.items()}
            steps = list(_fused(nodes)) if fuses else nodes
            with torch.no_grad():
                run = partial(self._forward, steps, known)
                method, seconds, output = self._timed(layout + ", fused" * fuses, run)
            error = np.linalg.norm(output() - expected) / np.linalg.norm(expected)
            results.append({"method": method, "seconds": seconds, "error": float(error)})
        return results

    def _constant(self, array: np.ndarray, order: object) -> object:
        if array.dtype.kind != "f" or not array.ndim:
            return array.tolist()
        tensor = self._on_device(array)
        return tensor.contiguous(memory_format=order) if array.ndim == 4 else tensor

    def _forward(self, nodes: list[Node], constants: dict[str, Any]) -> Tensor:
        known = dict(constants)
        for node in nodes:
            known[node["output"]] = self._apply(node, *(known[name] for name in node["inputs"]))
        return known[nodes[-1]["output"]]

    def _apply(self, node: Node, x: Tensor, *rest: Tensor) -> Tensor:
        """Only as MobileNetV2 and ResNet-18 use each operator. The output is checked."""
        torch, keys = self._torch, node["keys"]
        window = [keys.get("strides"), keys.get("pads", [])[:2], keys.get("dilations")]
        match node["op"]:
            case "Conv":
                return torch.conv2d(x, *rest, *window, keys["group"])
            case "ConvRelu":
                return torch.cudnn_convolution_relu(x, *rest, *window, keys["group"])
            case "ConvAddRelu":
                weights, bias, other = rest
                summed = x, weights, other, 1.0, bias
                return torch.cudnn_convolution_add_relu(*summed, *window, keys["group"])
            case "Relu":
                return x.relu_()
            case "Clip":
                return x.clamp_(*rest)
            case "Add":
                return x + rest[0]
            case "MaxPool":
                return torch.max_pool2d(x, keys["kernel_shape"], *window)
            case "ReduceMean":
                return x.mean(rest[0], keepdim=True)
            case "Reshape":
                return x.reshape(rest[0])
            case "Gemm":
                return torch.nn.functional.linear(x, *rest)
        raise ValueError(f"the peer has no {node['op']}")


def _fused(nodes: list[Node]) -> Iterator[Node]:
    """A convolution with the ReLU, or the add and the ReLU, that directly follow it."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop(0)
        ops = [node["op"], *(later["op"] for later in waiting[:2])]
        if ops[:2] == ["Conv", "Relu"]:
            node = node | {"op": "ConvRelu", "output": waiting.pop(0)["output"]}
        elif ops == ["Conv", "Add", "Relu"]:
            others = [name for name in waiting.pop(0)["inputs"] if name != node["output"]]
            inputs, output = node["inputs"] + others, waiting.pop(0)["output"]
            node = node | {"op": "ConvAddRelu", "inputs": inputs, "output": output}
        elif ops[:2] == ["Conv", "Clip"]:  # from 0, so a ReLU first changes nothing
            node = node | {"op": "ConvRelu"}
        yield node
