"""Builds the TIR of one function, statement by statement."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.sizes import Dim
from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.analysis.extents import dim_of, most
from tilewright.schedules.builder.backend import (
    SCALABLE,
    Backend,
    Lane,
    broadcast,
    lane_count,
    vector_type,
)
from tilewright.schedules.builder.integers import Condition, divide, larger, remainder
from tilewright.schedules.program import Function

_UNBOUNDED = {"int32": 2**31 - 1, "int64": 2**62}


@dataclass(frozen=True)
class Register:
    """A vector variable that can be assigned again, as an accumulator is in a loop."""

    ib: "IRBuilder"
    buffer: ir.Var

    @property
    def dtype(self) -> str:
        return str(self.buffer.ty.dtype.dtype)

    @property
    def element_type(self) -> str:
        return self.dtype.partition("x")[0]

    def get(self) -> ir.Expr:
        return self.ib.bind(tirx.BufferLoad(self.buffer, [0]))

    def set(self, value: ir.Expr) -> None:
        value = broadcast(value, self.buffer.ty.dtype.dtype.lanes % SCALABLE)
        self.ib.emit(tirx.BufferStore(self.buffer, value, [0]))


def values_of(registers: Iterable[Register]) -> list[ir.Expr]:
    return [register.get() for register in registers]


def assign(registers: Iterable[Register], values: Iterable[ir.Expr]) -> None:
    for register, value in zip(registers, values, strict=True):
        register.set(value)


class IRBuilder:
    """A value made inside a loop or a branch is valid only until that closes."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._declarations: list[tirx.Stmt] = []
        self._scopes: list[list[tirx.Stmt]] = [[]]
        self._parameters: dict[Memory, ir.Var] = {}
        self._pointers: dict[Memory, ir.Expr] = {}
        self._buffers: dict[tuple[Memory, str], ir.Var] = {}
        self._inverses: dict[tuple[Dim, int], ir.Var] = {}
        self._serial = count()
        self._local_bytes = 0

    def emit(self, statement: tirx.Stmt) -> None:
        self._scopes[-1].append(statement)

    def index(self, value: Int) -> ir.Expr:
        return tirx.const(value, self.backend.index_dtype) if isinstance(value, int) else value

    def bind(self, value: ir.Expr) -> ir.Expr:
        """Computes a value once, here."""
        if isinstance(value, int | ir.Var | tirx.IntImm | tirx.FloatImm):
            return value
        variable = ir.Var(self._name("v"), value.ty)
        self.emit(tirx.Bind(variable, value))
        return variable

    def divided(self, number: Int, extent: Int, limit: int) -> tuple[Int, Int]:
        """The quotient and the remainder of a number that is less than `limit`.

        Where 64 bits allow, a run-time extent is inverted once, as a compiler does a constant.
        """
        shift = (limit * most(extent)).bit_length()
        fits = self.backend.index_dtype == "int64" and limit << shift < 2**62
        if isinstance(extent, int) or not fits:
            return divide(number, extent), remainder(number, extent)
        if (key := (dim_of(extent), shift)) not in self._inverses:
            self._inverses[key] = ir.Var(self._name("inverse"), "int64")
            inverse = divide(self.index(1 << shift), larger(extent, 1)) + 1
            self._declarations.append(tirx.Bind(self._inverses[key], inverse))
        quotient = (number * self._inverses[key]) >> shift
        return quotient, number - quotient * extent

    def pick(self, lanes: Sequence[Lane]) -> ir.Expr:
        """The vector that is made of these lanes of other values."""
        first = lanes[0][0]
        in_order = all(value is first and lane == i for i, (value, lane) in enumerate(lanes))
        if lane_count(first) == len(lanes) and in_order:
            return first
        if all(value is first and lane == lanes[0][1] for value, lane in lanes):
            scalar = first if lane_count(first) == 1 else tirx.Shuffle([first], [lanes[0][1]])
            return self.bind(broadcast(scalar, len(lanes)))
        return self.bind(self.backend.shuffle(lanes))

    def register(self, dtype: str) -> Register:
        buffer = tirx.decl_buffer((1,), dtype, self._name("sum"), scope="local", layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return Register(self, buffer)

    def accumulator(self, dtype: str, lanes: int, initial: float = 0) -> Register:
        return self.accumulators(1, dtype, lanes, initial)[0]

    def accumulators(self, count: int, dtype: str, lanes: int, initial: float) -> list[Register]:
        """Registers that start with `initial` in every lane."""
        registers = [self.register(vector_type(dtype, lanes)) for _ in range(count)]
        assign(registers, [self.backend.constant(initial, dtype)] * count)
        return registers

    def load(self, memory: Memory, index: Int, lanes: int) -> ir.Expr:
        return self.bind(self.backend.load(self, memory, self.index(index), lanes))

    def store(self, memory: Memory, index: Int, value: ir.Expr) -> None:
        self.emit(self.backend.store(self, memory, self.index(index), value))

    @contextmanager
    def scope(self) -> Iterator[list[tirx.Stmt]]:
        """Collects statements, for the caller to wrap and emit."""
        self._scopes.append([])
        yield self._scopes[-1]
        self._scopes.pop()

    @contextmanager
    def loop(self, name: str, start: Int, stop: Int) -> Iterator[Int]:
        if isinstance(start, int) and isinstance(stop, int) and stop == start + 1:
            yield start
            return
        variable = ir.Var(self._name(name), self.backend.index_dtype)
        first, extent = self.index(self.bind(start)), self.index(self.bind(stop - start))
        with self.scope() as body:
            yield variable
        self.emit(tirx.For(variable, first, extent, tirx.ForKind.SERIAL, sequence(body)))

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        if condition is True:
            yield
            return
        with self.scope() as body:
            yield
        if condition is not False:
            self.emit(tirx.IfThenElse(condition, sequence(body), None))

    def either(self, condition: Condition) -> Iterator[bool]:
        """Yields True, then False, to build the two branches of an `if`."""
        if isinstance(condition, bool):
            yield condition
            return
        branches = []
        for taken in True, False:
            with self.scope() as body:
                yield taken
            branches.append(sequence(body))
        self.emit(tirx.IfThenElse(condition, *branches))

    def buffer(self, memory: Memory, dtype: str | None = None) -> ir.Var:
        """A flat view of some memory, whose elements may be vectors of its own."""
        key = memory, dtype or self.backend.storage_type(memory.dtype)
        if key not in self._buffers:
            if memory not in self._pointers and memory.table is None:
                self._pointers[memory] = self.parameter(memory)
            elif memory not in self._pointers:
                self._pointers[memory] = self.backend.table_address(
                    memory, self._pointer_to(memory)
                )
            self._declarations.append(self._declare(*key))
        return self._buffers[key]

    def parameter(self, memory: Memory) -> ir.Var:
        """Makes the wrapper pass the memory's variable."""
        self._parameters[memory] = ir.Var(f"{memory.name}_", self._pointer_to(memory))
        return self._parameters[memory]

    def _pointer_to(self, memory: Memory) -> ir.PointerType:
        return ir.PointerType(ir.PrimType(self.backend.storage_type(memory.dtype)), "global")

    def allocate(self, dtype: str, size: int, scope: str = "local", lanes: int = 1) -> Memory:
        """An array on the stack or, with scope "shared", in a work-group's local memory.

        It is declared as vectors of `lanes` elements, and so aligned as those are.
        """
        return self.hold(Memory(self._name(scope), dtype), size, scope, lanes)

    def hold(self, memory: Memory, size: int, scope: str, lanes: int) -> Memory:
        """`allocate`, for memory that accesses already refer to."""
        count = -(-size // lanes)
        dtype = vector_type(self.backend.storage_type(memory.dtype), lanes)
        buffer = tirx.decl_buffer((count,), dtype, memory.name, scope=scope, layout=None)
        self._declarations.append(tirx.AllocBuffer(buffer))
        self._pointers[memory], self._buffers[memory, dtype] = buffer.data, buffer
        self._local_bytes += count * lanes * DTYPES[memory.dtype].bytes * (scope == "shared")
        return memory

    def address(self, memory: Memory, index: Int) -> ir.Expr:
        element = self.index(index + memory.offset)
        return tirx.address_of(tirx.BufferLoad(self.buffer(memory), [element]))

    def memory_at(self, address: ir.Expr, dtype: str) -> Memory:
        """Read-only memory at a computed address. This function must not write it."""
        memory = Memory(self._name("at"), dtype)
        self._pointers[memory] = self.bind(address)
        self.emit(self._declare(memory, dtype))
        return memory

    def function(self, name: str, groups: Int = 1, group_size: int = 1) -> Function:
        body = sequence([*self._declarations, *self._scopes[0]])
        pointers = list(self._parameters.values())
        scalars = sorted(tirx.analysis.undefined_vars(body, pointers), key=lambda v: v.name)
        return Function(
            name,
            tirx.PrimFunc([*pointers, *scalars], body),
            (*self._parameters, *scalars),
            groups,
            group_size,
            self._local_bytes,
            tuple(memory for memory in self._pointers if memory.table is not None),
        )

    def _declare(self, memory: Memory, dtype: str) -> tirx.Stmt:
        pointer = self._pointers[memory]
        self._buffers[memory, dtype] = tirx.decl_buffer(
            (self.index(_UNBOUNDED[self.backend.index_dtype]),),
            dtype,
            self._name(memory.name),
            scope=pointer.ty.storage_scope,
            data_alignment=DTYPES[memory.dtype].bytes,
            layout=None,
        )
        return tirx.DeclBuffer(self._buffers[memory, dtype], data=pointer)

    def _name(self, stem: str) -> str:
        return f"{stem}_{next(self._serial)}_"


def sequence(statements: Sequence[tirx.Stmt]) -> tirx.Stmt:
    if len(statements) > 1:
        return tirx.SeqStmt(list(statements))
    return statements[0] if statements else tirx.Evaluate(0)
