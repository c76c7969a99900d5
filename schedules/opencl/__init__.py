"""Schedules for OpenCL, in the order that the default rule tries them.

Every launch is one-dimensional: `KernelBuilder` turns the ids of a work-group and a work-item into
a tile of the output. In the loop nests that open these files, `parallel` marks a loop that is
spread over work-groups or work-items, and `unrolled` one that is written out.

Two ways to share a reduction recur, under CUTLASS's names. In sliced-K (the key `slices`),
work-items of one group share it and combine through local memory. In split-K (`split_k`),
work-groups share it and combine through the scratch, in a further launch.
"""

from tilewright.schedules.opencl.attention.schedule import GpuAttention
from tilewright.schedules.opencl.depthwise.stencil import GpuStencil
from tilewright.schedules.opencl.gemm.local import LocalGemm
from tilewright.schedules.opencl.gemm.registers import RegisterGemm
from tilewright.schedules.opencl.general import GpuGeneral
from tilewright.schedules.opencl.movement import GpuMovement
from tilewright.schedules.opencl.panels import GpuPanels
from tilewright.schedules.opencl.recurrence import GpuRecurrence
from tilewright.schedules.opencl.reduce.reduction import GpuReduction
from tilewright.schedules.opencl.reduce.rows import GpuRows
from tilewright.schedules.opencl.reduce.scan import GpuScan
from tilewright.schedules.opencl.scatter import GpuScatter
from tilewright.schedules.opencl.selection import GpuSelection
from tilewright.schedules.opencl.winograd.schedule import GpuWinograd
from tilewright.schedules.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = (
    GpuAttention,
    GpuPanels,
    GpuRecurrence,
    GpuWinograd,
    LocalGemm,
    RegisterGemm,
    GpuScan,
    GpuRows,
    GpuReduction,
    GpuStencil,
    GpuScatter,
    GpuSelection,
    GpuGeneral,
    GpuMovement,
)
