"""A tensor of more than 2^31 elements works, or is refused."""

import pytest
from support.sanitized import run_sanitized

from tilewright import Error, pipeline

IMAGES = {"input": ["n", 4, 4, 8], "strided": ["input", "output"]}
KERNELS = {
    "fc": {"op": "gemm", "m": "n", "n": 16, "k": 16, "strided": ["a", "output"]},
    "dw": {"op": "depthwise_conv2d", "kernel": 3, **IMAGES},
    "mean": {"op": "pool2d", "kernel": 4, **IMAGES},
    "move": {"op": "im2col", "input": ["n", 4, 4, 8], "kernel": 1},
}


def test_run_time_sizes_and_strides_work_on_a_cpu(tmp_path):
    library = pipeline.build({"name": "huge", "kernels": KERNELS}, out=tmp_path / "huge")
    printed = run_sanitized([library], "huge.c", "undefined", tmp_path)
    assert printed.decode().split() == list(KERNELS)


@pytest.mark.parametrize("keys", [{"m": 2**16, "n": 2**15, "k": 1}, {"m": 2**31, "n": 1, "k": 1}])
def test_fixed_shapes_are_refused(tmp_path, keys):
    with pytest.raises(Error, match="2147483647"):
        pipeline.build({"kernels": {"fc": {"op": "gemm", **keys}}}, out=tmp_path)
