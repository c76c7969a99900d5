"""The file that tells the measuring program what to run, on which data.

The records below are also that program's C structs: 8-byte fields, where one named `..._at` is a
place in the file.
"""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tilewright.runtime.runner import Probe

TASKS_FILE = "tasks.bin"
OUTPUT_FILE = "output-{}-{}.bin"  # of a case, and which of its outputs
SCRAMBLE_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))  # MurmurHash3's finaliser


class Action(IntEnum):
    CHECK = 0
    TIME = 1
    """Check, and then time."""
    RUN = 2
    """Run once and keep the output."""
    RUN_PACKED = 3


class Placement(IntEnum):
    """Which end of a buffer touches a guard page. Each has its own strides; timing has none."""

    AT_START = 0
    AT_END = 1
    DENSE = 2


class Stage(IntEnum):
    """What a model's layer is run on."""

    ALONE = 0
    """The runtime's tensors."""
    CARRIED = 1
    """The library's own, but for the elements that were excused, which are the runtime's."""


class Kind(IntEnum):
    FLOAT = 0
    SIGNED = 1
    UNSIGNED = 2
    BFLOAT = 3


@dataclass(frozen=True)
class Layout:
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class TensorData:
    shape: tuple[int, ...]
    dtype: str
    values: np.ndarray
    """An input's elements, or values to `draw` them from; the expected output, or its `sketch`."""
    layouts: tuple[Layout, ...] = ()
    """If it is strided: one for each end of the buffer that is tried against a guard page.
    If it is a layer's view: that."""
    tolerance: float = 0.0
    """How far an output may be from `values`, relative to their norm."""
    image_bytes: int = 0
    """What its buffer must hold, if OpenCL sees that as an image."""


@dataclass(frozen=True, eq=False)
class Workload:
    """The data for one operator at one set of run-time sizes, which all its configs share."""

    sizes: tuple[int, ...]
    tensors: tuple[TensorData, ...]
    """The inputs, then the outputs."""
    output_count: int = 1

    @property
    def outputs(self) -> list[tuple[tuple[int, ...], str]]:
        """The shape and type of each array that a run keeps."""
        return [(tensor.shape, tensor.dtype) for tensor in self.tensors[-self.output_count :]]


class Bound(NamedTuple):
    """How far a model's tensor may be from the expected one. All zeros ask for the same values."""

    norm: float = 0.0
    """What an error is reported relative to."""
    gap: float = 0.0
    """The most for one element."""
    distance: float = 0.0
    """The most for the norm of the gaps."""
    slight: float = 0.0
    """A gap up to this needs no excuse."""


class Excuse(NamedTuple):
    """An element that the model's own rounding lets be anything from `low` to `high`."""

    element: int
    centre: float
    """Its value in float64."""
    low: float
    high: float
    decision: int
    """Which operator has a tie, or 0 if none has and float64 is to arbitrate."""
    distance: float
    """From the deciding value to the threshold."""
    allowed: float
    """How far rounding may move that value."""


EXCUSE = np.dtype([(n, "<f8" if t is float else "<i8") for n, t in Excuse.__annotations__.items()])


@dataclass(frozen=True, eq=False)
class Excuses:
    records: np.ndarray = field(default_factory=lambda: np.zeros(0, EXCUSE))
    """In the order of their elements."""
    decisions: Sequence[str] = ("",)
    """The operators' names."""


@dataclass(frozen=True)
class Expectation:
    variant: int
    stage: Stage
    layer: int
    """The layer after which it holds, or -1 for a whole run that nothing has corrected."""
    port: int
    """An output's index among the entry's tensors, or -1 for the layer's result."""
    values: np.ndarray
    bound: Bound
    excuses: Excuses


@dataclass(frozen=True, eq=False)
class ModelWorkload:
    """One run of a model."""

    inputs: Sequence[np.ndarray]
    """Its ports', and then those that lie in the state."""
    expectations: Sequence[Expectation] = ()
    probes: Sequence[Probe] = ()
    """What `Action.RUN` keeps."""
    sizes: Sequence[int] = ()

    @property
    def outputs(self) -> list[tuple[tuple[int, ...], str]]:
        return [((sum(probe.size for probe in self.probes),), "uint8")]


@dataclass(frozen=True)
class Task:
    kernel: int
    """Its index among the library's kernels, or models."""
    workload: Workload | ModelWorkload
    action: Action


@dataclass(frozen=True)
class Timing:
    samples: int = 9
    sample_seconds: float = 0.002
    """A sample repeats the kernel for at least this long."""
    case_seconds: float = 1.0
    """A case whose samples have taken this long gets no more."""
    interleaved: bool = False
    """Whether the cases take their samples in turn. That holds them all in memory at once."""


@dataclass(frozen=True)
class Settings:
    timing: Timing | None = None
    """Without it, cases are only checked."""
    keep_outputs: bool = False
    """Only a device on this machine gives them."""
    timeout: float = 120.0
    """Seconds after which one build, one run or one sample counts as hung."""
    seed: int = 0
    threads: int = 1
    """For a model on a CPU."""


class Header(NamedTuple):
    crc: int
    """Of the rest of the file."""
    program_crc: int
    job: int
    case_count: int
    cases_at: int
    timeout: float
    keeps_outputs: int
    samples: int
    sample_seconds: float
    case_seconds: float
    is_interleaved: int
    threads: int


class Step(NamedTuple):
    kernel: int
    problem_at: int
    action: int
    seed: int


class Problem(NamedTuple):
    sizes_at: int
    operands_at: int
    output_count: int
    most_parts: int


class Operand(NamedTuple):
    kind: int
    element_bytes: int
    rank: int
    shape_at: int
    element_count: int
    layouts_at: int
    values_at: int
    value_count: int
    tolerance: float
    image_bytes: int


class Sample(NamedTuple):
    sizes_at: int
    inputs_at: int
    input_count: int
    checks_at: int
    check_count: int
    probes_at: int
    probe_count: int


class Check(NamedTuple):
    variant: int
    stage: int
    layer: int
    port: int
    operand_at: int
    norm: float
    gap: float
    distance: float
    slight: float
    excuses_at: int
    excuse_count: int
    decisions_at: int
    """The places of their names."""
    decision_count: int


RECORDS = (Header, Step, Problem, Operand, Sample, Check, Excuse, Probe)
ENUMS = (Action, Placement, Stage, Kind)


def draw(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The tensor that the program makes from fewer values than it has elements."""
    choices = _scrambled(int(np.prod(shape))).astype(np.uint64) * np.uint64(values.size)
    return values[choices >> np.uint64(32)].reshape(shape)


def sketch(values: np.ndarray, sums: int) -> np.ndarray:
    """Adds each value, with a random sign, to one of `sums` sums, as the program does.

    This is linear and keeps norms to about 1/sqrt(sums), so an output's sketch is as far from the
    reference's as the output is from the reference, whichever elements are wrong.
    """
    signed = np.zeros(-(-values.size // sums) * sums)
    signed[: values.size] = values.ravel()
    signed[: values.size] *= 1 - 2 * (_scrambled(values.size) & 1).astype(np.int8)
    return signed.reshape(-1, sums).sum(axis=0)


def _scrambled(count: int) -> np.ndarray:
    x = np.arange(count, dtype=np.uint32)
    for shift, factor in SCRAMBLE_ROUNDS:
        x = (x ^ x >> shift) * np.uint32(factor)
    return x ^ x >> 16


def write_tasks(
    folder: Path, job: int, program_crc: int, tasks: Sequence[Task], settings: Settings
) -> None:
    timing = settings.timing or Timing()
    with (folder / TASKS_FILE).open("w+b") as file:
        file.write(bytes(8 * len(Header._fields)))
        workloads = dict.fromkeys(task.workload for task in tasks)
        places = {
            w: _put_workload(file, w) if isinstance(w, Workload) else _put_sample(file, w)
            for w in workloads
        }
        seeds = np.random.default_rng(settings.seed).integers(2**32, size=len(tasks))
        steps = [
            Step(task.kernel, places[task.workload], task.action, int(seed))
            for task, seed in zip(tasks, seeds, strict=True)
        ]
        cases_at = _put(file, b"".join(map(_packed, steps)))
        header = Header(
            crc=0,
            program_crc=program_crc,
            job=job,
            case_count=len(tasks),
            cases_at=cases_at,
            timeout=settings.timeout,
            keeps_outputs=settings.keep_outputs,
            samples=timing.samples,
            sample_seconds=timing.sample_seconds,
            case_seconds=timing.case_seconds,
            is_interleaved=timing.interleaved,
            threads=settings.threads,
        )
        file.seek(0)
        file.write(_packed(header))
        file.seek(8)
        crc = zlib.crc32(file.read())
        file.seek(0)
        _put_integers(file, [crc])


def _put_workload(file: BinaryIO, workload: Workload) -> int:
    operands = [_operand(file, tensor) for tensor in workload.tensors]
    elements = sum(operand.element_count for operand in operands[-workload.output_count :])
    problem = Problem(
        sizes_at=_put_integers(file, workload.sizes),
        operands_at=_put(file, b"".join(map(_packed, operands))),
        output_count=workload.output_count,
        # Each part costs several passes over the whole output. 16 parts cut all four axes.
        most_parts=16 if elements <= 1 << 18 else 4,
    )
    return _put(file, _packed(problem))


def _put_sample(file: BinaryIO, workload: ModelWorkload) -> int:
    def operand(array: np.ndarray) -> bytes:
        return _packed(_operand(file, TensorData(array.shape, array.dtype.name, array)))

    @cache
    def listed(excuses: Excuses) -> tuple[int, int, int, int]:
        names = [_put(file, name.encode() + b"\0") for name in excuses.decisions]
        records = excuses.records
        return _put(file, records.tobytes()), len(records), _put_integers(file, names), len(names)

    arrays = {id(each.values): each.values for each in workload.expectations}
    places = {key: _put(file, operand(array)) for key, array in arrays.items()}
    checks = [
        Check(
            x.variant, x.stage, x.layer, x.port, places[id(x.values)], *x.bound, *listed(x.excuses)
        )
        for x in workload.expectations
    ]
    sample = Sample(
        inputs_at=_put(file, b"".join([operand(array) for array in workload.inputs])),
        input_count=len(workload.inputs),
        sizes_at=_put_integers(file, workload.sizes),
        checks_at=_put(file, b"".join(map(_packed, checks))),
        check_count=len(checks),
        probes_at=_put(file, b"".join(map(_packed, workload.probes))),
        probe_count=len(workload.probes),
    )
    return _put(file, _packed(sample))


def _operand(file: BinaryIO, tensor: TensorData) -> Operand:
    dtype = np.dtype(tensor.dtype)
    layouts: list[int] = []
    for layout in tensor.layouts:
        last = layout.offset + int(np.dot(np.array(tensor.shape) - 1, layout.strides))
        layouts += [last + 1, layout.offset, *layout.strides]
    return Operand(
        kind="fiuV".index(dtype.kind.replace("b", "u")),  # V is bfloat16
        element_bytes=dtype.itemsize,
        rank=len(tensor.shape),
        shape_at=_put_integers(file, tensor.shape),
        element_count=int(np.prod(tensor.shape)),
        image_bytes=tensor.image_bytes,
        layouts_at=_put_integers(file, layouts) if layouts else 0,
        values_at=_put(file, tensor.values.tobytes()),
        value_count=tensor.values.size,
        tolerance=tensor.tolerance,
    )


def _packed(record: tuple[float, ...]) -> bytes:
    codes = "".join("d" if kind is float else "q" for kind in type(record).__annotations__.values())
    return struct.pack(f"<{codes}", *record)


def _put_integers(file: BinaryIO, integers: Sequence[int]) -> int:
    return _put(file, np.array(integers, "<i8").tobytes())


def _put(file: BinaryIO, data: bytes) -> int:
    place = file.tell()
    file.write(data)
    file.write(bytes(-len(data) % 8))
    return place
