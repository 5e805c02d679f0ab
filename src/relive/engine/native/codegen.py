"""Writes a kernel as loops over register tiles.

A tile is some rows of some vectors. Its members share their loads, so a sum of products becomes the usual inner loop
of a matrix product. The IR holds sizes and strides but no addresses, so equal kernels share their machine code.
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from relive.core import machine_code
from relive.core.calls import function_ir
from relive.core.machine_code import Target
from relive.engine.graph import Untraceable
from relive.engine.native.elementary import FUNCTIONS
from relive.engine.native.instructions import BLOCK, Vector, Writer, constant
from relive.engine.native.planner import Kernel
from relive.engine.native.tensors import (
    BOOL,
    FLOAT32,
    INT64,
    Buffer,
    Constant,
    DType,
    Expression,
    Load,
    Operation,
    Tensor,
    loads,
    map_loads,
)

Position = dict[int | None, str]  # the index of each loop that is open, by its axis
Member = tuple[int, int, int]  # of a tile: its row, its first lane and its width


def compile_kernel(kernel: Kernel, target: Target) -> tuple[int, list[Load]]:
    """Returns the address of the kernel's function, and the loads whose first elements' addresses are its arguments."""
    operands = loads(kernel.out, kernel.expression)
    places = {load[:3]: i for i, load in enumerate(operands)}

    def anonymous(load: Load) -> Load:
        return load._replace(buffer=_stand_in(load.dtype), offset=places[load[:3]])

    out, expression = (map_loads(anonymous, one) for one in (kernel.out, kernel.expression))
    return _function(kernel._replace(expression=expression, out=out), target), operands


@functools.cache
def _stand_in(dtype: DType) -> Buffer:
    return Buffer(dtype, 0)


@functools.lru_cache(8192)
def _function(kernel: Kernel, target: Target) -> int:
    writer = _KernelWriter(kernel, target)
    writer.write()
    ir = function_ir("\n".join(writer.ir.lines), **dict.fromkeys(writer.names.values(), "ptr"))
    return machine_code.load(ir, target)


class _KernelWriter:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel
        self.target = target
        self.ir = Writer()
        self.names = {load: f"p{i}" for i, load in enumerate(loads(kernel.out, kernel.expression))}
        self._position: Position = {}
        self._values: dict[object, Vector] = {}  # at this position
        self._pointers: dict[Load, str] = {}
        self._alive: list[object] = []  # so that no id is used twice
        self._turns = self._is_transposition()
        self._rows = self._row_axis()

    def _size(self, axis: int | None) -> int:
        return 1 if axis is None else self.kernel.shape[axis]

    def _is_transposition(self) -> bool:
        kernel, source = self.kernel, self.kernel.expression
        is_copy = isinstance(source, Load) and not kernel.fold and kernel.is_strided(source)
        return is_copy and isinstance(source, Load) and kernel.is_transposable(source)

    def _row_axis(self) -> int | None:
        """Returns the axis along which a tile's members can share the vectors that they load."""
        kernel = self.kernel
        if self._turns and isinstance(kernel.expression, Load):
            return kernel.expression.strides.index(1)
        if not kernel.fold or kernel.vector is None:
            return None
        vectors = [one for one in loads(kernel.expression) if one.strides[kernel.vector]]
        axes = [axis for axis in range(len(kernel.shape)) if axis not in (kernel.vector, *kernel.reduced)]
        sharing = [axis for axis in axes if any(not one.strides[axis] for one in vectors)]

        def merit(axis: int) -> tuple[int, int]:  # enough rows, and then those that lie closest together
            return min(self._size(axis), 6), -max(abs(one.strides[axis]) for one in loads(kernel.expression))

        return max(sharing, key=merit, default=None)

    def write(self) -> None:
        kernel, ir = self.kernel, self.ir
        ir.lines.append("%fault = alloca i64\nstore i64 0, ptr %fault")
        inner = (kernel.vector, self._rows, *kernel.reduced)
        with self._loops([axis for axis in range(len(kernel.shape)) if axis not in inner], []):
            if kernel.vector in kernel.reduced:
                for rows in self._row_tiles(4):
                    self._fold_along_vector(rows)
            else:
                for widths in self._vector_tiles(self._most_vectors(), []):
                    for rows in self._row_tiles(BLOCK if self._turns else self._most_rows(len(widths))):
                        self._tile(_members(rows, widths))
        ir.lines.append(f"ret i64 {ir.emit('load i64, ptr %fault')}")

    def _most_vectors(self) -> int:
        return 1 if not self.kernel.fold else 4 if self.target.registers == 32 or self._rows is None else 2

    def _most_rows(self, vectors: int) -> int:
        """Returns the rows whose sums fit in the registers, beside one row's operands, evened out over the tiles."""
        most = min(12, (self.target.registers - vectors - 2) // vectors)
        return math.ceil(self._size(self._rows) / math.ceil(self._size(self._rows) / most))

    @contextlib.contextmanager
    def _loop(self, axis: int | None, start: int, count: int, step: int, carried: list[Vector]) -> Iterator[None]:
        with self.ir.loop(start, count, step, carried) as index:
            self._position[axis], self._values, self._pointers = index, {}, {}
            yield
        self._position.pop(axis, None)
        self._values, self._pointers = {}, {}

    @contextlib.contextmanager
    def _loops(self, axes: Sequence[int], carried: list[Vector]) -> Iterator[None]:
        with contextlib.ExitStack() as nest:
            for axis in axes:
                nest.enter_context(self._loop(axis, 0, self._size(axis), 1, carried))
            yield

    def _tiles(self, axis: int | None, step: int, carried: list[Vector]) -> Iterator[int]:
        """Opens a loop over the whole tiles, and then one over the rest. Yields the tile's length within each."""
        whole, rest = divmod(self._size(axis), step)
        for start, count, length in ((0, whole, step), (whole * step, 1, rest)):
            if count and length:
                with self._loop(axis, start, count, length, carried):
                    yield length

    def _row_tiles(self, rows: int) -> Iterator[int]:
        return self._tiles(self._rows, rows, [])

    def _vector_tiles(self, vectors: int, carried: list[Vector]) -> Iterator[list[int]]:
        lanes = BLOCK if self._turns else self.target.lanes
        for length in self._tiles(self.kernel.vector, vectors * lanes, carried):
            yield _widths(length, lanes)

    def _tile(self, members: list[Member]) -> None:
        kernel = self.kernel
        if self._turns:
            source = kernel.expression
            assert isinstance(source, Load)
            columns = [self._address(source, 0, lane) for lane in range(members[0][2])]
            results = self.ir.transposed([self.ir.load(FLOAT32, column, len(members)) for column in columns])
        elif kernel.fold:
            results = [self._identity(width) for *_, width in members]
            with self._loops(kernel.reduced, results):
                self._accumulate(results, members)
        else:
            results = [self._value(kernel.expression, member) for member in members]
        for member, result in zip(members, results, strict=True):
            self._store(result, member)

    def _fold_along_vector(self, rows: int) -> None:
        kernel, ir, lanes = self.kernel, self.ir, self.target.lanes
        step = lanes * (4 if rows == 1 else 2)
        whole, rest = divmod(self._size(kernel.vector), step)
        totals = dict[int, Vector]()
        for start, count, length in ((0, whole, step), (whole * step, 1, rest)):
            if not (count and length):
                continue
            members = _members(rows, _widths(length, lanes))
            sums = [self._identity(width) for *_, width in members]
            others = [axis for axis in kernel.reduced if axis != kernel.vector]
            with self._loops(others, sums), self._loop(kernel.vector, start, count, length, sums):
                self._accumulate(sums, members)
            by_width = dict[tuple[int, int], Vector]()
            for (row, _, width), one in zip(members, sums, strict=True):
                by_width[row, width] = self._folded(by_width.get((row, width)), one)
            for (row, _), one in by_width.items():
                totals[row] = self._folded(totals.get(row), ir.across(kernel.fold, one))
        for row, total in totals.items():
            self._store(total, (row, 0, 1))

    def _folded(self, so_far: Vector | None, x: Vector) -> Vector:
        return self.ir.operate(self.kernel.fold, x.dtype, so_far, x) if so_far else x

    def _accumulate(self, sums: list[Vector], members: list[Member]) -> None:
        term = self.kernel.expression
        for i, member in enumerate(members):
            if isinstance(term, Operation) and (self.kernel.fold, term.name, term.dtype.kind) == ("add", "mul", "f"):
                factors = [self._value(one, member) for one in term.arguments]
                sums[i] = self.ir.operate("fma", term.dtype, *factors, sums[i])
            elif isinstance(term, Operation) and term.name == "dot":
                a, b = (self._value(one, member) for one in term.arguments)
                sums[i] = self.ir.add_products(sums[i], a, b, self.target.has_bfloat16)
            else:
                sums[i] = self._folded(sums[i], self._value(term, member))

    def _identity(self, width: int) -> Vector:
        dtype = self.kernel.out.dtype
        info = np.iinfo(dtype) if dtype.kind in "iu" else None
        low, high = (info.min, info.max) if info else (0, 1) if dtype == BOOL else (-math.inf, math.inf)
        return constant({"add": 0, "max": low, "min": high}[self.kernel.fold], dtype, width)

    def _stride(self, load: Load, axis: int | None) -> int:
        return 0 if axis is None else load.strides[axis]

    def _address(self, load: Load, row: int, lane: int) -> str:
        ir = self.ir
        if load not in self._pointers:
            pointer = f"%{self.names[load]}"
            for axis, index in self._position.items():
                if index != "0" and (stride := self._stride(load, axis)):
                    pointer = ir.address(load.dtype, pointer, ir.emit(f"mul nsw i64 {index}, {stride}"))
            self._pointers[load] = pointer
        offset = row * self._stride(load, self._rows) + lane * self._stride(load, self.kernel.vector)
        return ir.address(load.dtype, self._pointers[load], offset)

    def _lane_addresses(self, load: Load, member: Member) -> list[str]:
        row, first, width = member
        pointers = [self._address(load, row, first + lane) for lane in range(width)]
        if load.index is None:
            return pointers
        index = self.ir.cast(self._value(load.index, member), INT64)
        offsets = [self.ir.emit(f"extractelement {index}, i32 {lane}") for lane in range(width)]
        return [self.ir.address(load.dtype, *pair) for pair in zip(pointers, offsets, strict=True)]

    def _store(self, x: Vector, member: Member) -> None:
        out = self.kernel.out
        if out.index is None and (x.width == 1 or self._stride(out, self.kernel.vector) == 1):
            self.ir.store(x, self._address(out, *member[:2]))
            return
        for lane, pointer in enumerate(self._lane_addresses(out, member)):
            self.ir.store(self.ir.shuffle(x, None, [lane]), pointer)

    def _load(self, load: Load, member: Member) -> Vector:
        row, lane, width = member
        stride = self._stride(load, self.kernel.vector)
        if load.index is not None:
            return self.ir.load_each(load.dtype, self._lane_addresses(load, member))
        if (key := (load, row * self._stride(load, self._rows), lane * stride, width)) not in self._values:
            if stride == 1:
                value = self.ir.load(load.dtype, self._address(load, row, lane), width)
            elif stride == 0:
                value = self.ir.shuffle(self.ir.load_each(load.dtype, [self._address(load, row, 0)]), None, [0] * width)
            else:
                value = self.ir.load_each(load.dtype, self._lane_addresses(load, member))
            self._values[key] = value
        return self._values[key]

    def _value(self, expression: Expression | Vector, member: Member) -> Vector:
        if isinstance(expression, Vector):
            return expression
        if isinstance(expression, Constant):
            return constant(expression.value, expression.dtype, member[2])
        if (key := (id(expression), member)) not in self._values:
            self._alive.append(expression)
            is_load = isinstance(expression, Load)
            value = self._load(expression, member) if is_load else self._operate(expression, member)  # type: ignore[arg-type]
            self._values[key] = value
        return self._values[key]

    def _operate(self, operation: Operation, member: Member) -> Vector:
        name, dtype = operation.name, operation.dtype
        if name == "pack_neighbors":
            pointer = self._address(operation.arguments[0], *member[:2])
            return self.ir.packed(self.ir.load(FLOAT32, pointer, 2 * member[2]), self.target.has_bfloat16)
        arguments = [self._value(argument, member) for argument in operation.arguments]
        if name == "pack":
            lanes = [half * member[2] + lane for lane in range(member[2]) for half in (0, 1)]
            return self.ir.packed(self.ir.shuffle(arguments[0], arguments[1], lanes), self.target.has_bfloat16)
        if name == "index":
            return self._checked_index(*arguments)
        if name not in FUNCTIONS:
            return self.ir.operate(name, dtype, *arguments)
        if dtype != FLOAT32:
            raise Untraceable(f"{name} of {dtype} numbers has no machine code")
        return self._value(FUNCTIONS[name](*(Tensor((), one) for one in arguments)).expression, member)  # type: ignore[arg-type]

    def _checked_index(self, index: Vector, size: Vector) -> Vector:
        """Returns the index, or 0 if it is out of range, in which case the call fails."""
        ir = self.ir
        is_inside = Vector(ir.emit(f"icmp ult {index}, {size.name}"), BOOL, index.width)
        are_inside = ir.emit(f"call i1 @llvm.vector.reduce.and.v{index.width}i1({is_inside})")
        so_far, own = ir.emit("load i64, ptr %fault"), ir.emit("ptrtoint ptr %block to i64")
        ir.lines.append(f"store i64 {ir.emit(f'select i1 {are_inside}, i64 {so_far}, i64 {own}')}, ptr %fault")
        return ir.operate("select", index.dtype, is_inside, index, constant(0, index.dtype, index.width))


def _widths(length: int, lanes: int) -> list[int]:
    return [min(lanes, length - start) for start in range(0, length, lanes)]


def _members(rows: int, widths: list[int]) -> list[Member]:
    return [(row, sum(widths[:i]), width) for row in range(rows) for i, width in enumerate(widths)]
