"""OpenBLAS, through NumPy. It has no bias or activation, so only the product is timed."""

from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from benchmarks.case import Case
from benchmarks.peers import Declined, Prepared
from tilewright.ops import Gemm
from tilewright.ops.references import numeric

NAME = "OpenBLAS"


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


def version() -> str:
    """With the family of kernels that it chose, which OPENBLAS_CORETYPE can override."""
    names = {f"{found['version']} ({found['architecture']})" for found in _libraries().info()}
    return ", ".join(sorted(names))


def prepare(case: Case, threads: int = 1) -> Prepared:
    """The count of threads is the process's, so it holds until the next call."""
    gemm = case.operator
    if not isinstance(gemm, Gemm) or gemm.dtype != "float32":
        raise Declined("float32 GEMM only")
    if not len(_libraries()):
        raise Declined("this NumPy is not built on OpenBLAS")
    _libraries().limit(limits=threads)
    a, b, *bias = (array.copy() for array in case.inputs)
    a, b = a.mT if gemm.transpose_a else a, b.mT if gemm.transpose_b else b
    product = a @ b
    output = numeric.finish(gemm, gemm.alpha * product + gemm.beta * sum(bias))
    return Prepared(partial(np.matmul, a, b, product), output)
