"""Compiles TIR into OpenCL C."""

from collections.abc import Mapping

import numpy as np
import tvm
from tvm import tirx

_DEVICE_KERNEL = 2  # TVM's calling convention for a function that a host launches


def source(functions: Mapping[str, tirx.PrimFunc], tables: Mapping[str, np.ndarray]) -> str:
    target = tvm.target.Target({"kind": "opencl"})
    attributes = {"target": target, "tirx.noalias": True, "calling_conv": _DEVICE_KERNEL}
    module = tvm.IRModule(
        {name: f.with_attr({"global_symbol": name, **attributes}) for name, f in functions.items()}
    )
    module = tirx.transform.LowerIntrin()(module)
    return tvm.get_global_func("target.build.opencl")(module, target).inspect_source()
