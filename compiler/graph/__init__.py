"""What front ends produce and every later stage reads."""

from tilewright.graph.graph import Config, Graph, Node
from tilewright.graph.tensor import RuntimeSize, Size, TensorType

__all__ = ["Config", "Graph", "Node", "RuntimeSize", "Size", "TensorType"]
