"""Schedules for NEON and x86-64, which share their loop nests."""

from tilewright.schedules.cpu.attention.schedule import CpuAttention
from tilewright.schedules.cpu.depthwise.staged import CpuStaged
from tilewright.schedules.cpu.depthwise.stencil import CpuStencil
from tilewright.schedules.cpu.gemm.planar import CpuPlanar
from tilewright.schedules.cpu.gemm.schedule import CpuContraction
from tilewright.schedules.cpu.gemm.sparse import CpuSparse
from tilewright.schedules.cpu.general import CpuGeneral
from tilewright.schedules.cpu.movement import CpuMovement
from tilewright.schedules.cpu.panels.schedule import CpuPanels
from tilewright.schedules.cpu.recurrence import CpuRecurrence
from tilewright.schedules.cpu.reduce.rows import CpuRows
from tilewright.schedules.cpu.reduce.scan import CpuScan
from tilewright.schedules.cpu.reduce.windows import CpuReduction
from tilewright.schedules.cpu.scatter import CpuScatter
from tilewright.schedules.cpu.selection import CpuSelection
from tilewright.schedules.cpu.sme.attention import CpuSmeAttention
from tilewright.schedules.cpu.sme.compressed import CpuSmePanels
from tilewright.schedules.cpu.sme.schedule import CpuSme
from tilewright.schedules.cpu.winograd.schedule import CpuWinograd
from tilewright.schedules.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = (
    CpuSmeAttention,
    CpuAttention,
    CpuSme,
    CpuSmePanels,
    CpuPanels,
    CpuRecurrence,
    CpuSparse,
    CpuWinograd,
    CpuStaged,
    CpuPlanar,
    CpuContraction,
    CpuScan,
    CpuRows,
    CpuReduction,
    CpuStencil,
    CpuScatter,
    CpuSelection,
    CpuGeneral,
    CpuMovement,
)
