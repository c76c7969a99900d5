"""What front ends produce and every later stage reads."""

from tilewright.artifact.sizes import Dim, Symbolic
from tilewright.artifact.tensors import TensorType
from tilewright.ir.graph import Check, Graph, Value, apply, constant, reapply
from tilewright.ir.module import Module
from tilewright.ir.node import Config, Node
from tilewright.ir.tensor import ALIGNMENT, Label, Shape, ValueType, View, dense
