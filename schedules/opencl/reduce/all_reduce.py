"""Sums a value across work-items of a group, in a tree, and gives the sum to all of them.

```text
local[item] = value;  barrier
while parts > 1:
    the first ceil(parts / 8) work-items each add up to 8 values;  barrier
return the first work-item's sum
```
"""

from tvm import ir

from tilewright.schedules.analysis import Int
from tilewright.schedules.builder.backend import lane_count, vector_type
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.reduce.slices import Share

_RADIX = 8  # values that one work-item adds between barriers; 32 was no faster on an H200


def group_sum(kernel: KernelBuilder, value: ir.Expr, share: Share) -> ir.Expr:
    """The sum of the floats of a tile's slices. All work-items must get here."""
    lanes, item, part, parts = lane_count(value), kernel.local_id(), share.slice_id, share.count
    memory = kernel.allocate("float32", kernel.group_size * lanes, "shared")

    def load(distance: Int) -> ir.Expr:
        return kernel.load(memory, (item + distance * share.spacing) * lanes, lanes)

    kernel.store(memory, item * lanes, value)
    kernel.barrier()
    while parts > 1:
        left, total = ceil_divide(parts, _RADIX), kernel.register(vector_type("float32", lanes))
        with kernel.when(part < left):
            total.set(load(0))
            for distance in range(left, parts, left):
                with kernel.when(distance + left <= parts or part + distance < parts):
                    total.set(total.get() + load(distance))
            kernel.store(memory, item * lanes, total.get())
        kernel.barrier()
        parts = left
    return load(-part)
