"""Writes LLVM IR for loops, and for one operation on vectors. A bool is an i1 in a register, and a byte in memory."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from relive.engine.graph import Untraceable
from relive.engine.native.tensors import BOOL, FLOAT32, INT32, DType

_FLOAT = dict(add="fadd", sub="fsub", mul="fmul", div="fdiv", eq="fcmp oeq", lt="fcmp olt", le="fcmp ole")
_UNSIGNED = {name: name for name in ("add", "sub", "mul", "and", "or", "shl", "ashr")}
_UNSIGNED |= dict(eq="icmp eq", lt="icmp ult", le="icmp ule")
_SIGNED = _UNSIGNED | dict(lt="icmp slt", le="icmp sle")
_INTRINSICS = dict(abs="fabs", sqrt="sqrt", floor="floor", ceil="ceil", rint="rint")
BLOCK = 8  # the side of the squares that `transposed` turns
# Its three rounds: which rows are paired, and the two shuffles of each pair. Each shuffle is one instruction in AVX.
_ROUNDS = (
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)


def scalar_type(dtype: DType, in_memory: bool = False) -> str:
    """Returns LLVM's name for a NumPy type."""
    if dtype.kind == "f" and dtype.itemsize in (4, 8):
        return "float" if dtype == FLOAT32 else "double"
    if dtype.kind not in "biu":
        raise Untraceable(f"it uses {dtype} numbers")
    return "i1" if dtype == BOOL and not in_memory else f"i{8 * dtype.itemsize}"


class Vector(NamedTuple):
    """A value in the IR."""

    name: str
    dtype: DType
    width: int

    @property
    def type(self) -> str:
        return f"<{self.width} x {scalar_type(self.dtype)}>"

    @property
    def suffix(self) -> str:
        """What an intrinsic for this type has at the end of its name."""
        bits = 1 if self.dtype == BOOL else 8 * self.dtype.itemsize
        return f"v{self.width}{'f' if self.dtype.kind == 'f' else 'i'}{bits}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(value: float, dtype: DType, width: int) -> Vector:
    """Returns the number in every lane."""
    text = f"0x{np.float64(value).view(np.uint64):016X}" if dtype.kind == "f" else str(int(value))
    return Vector(f"splat ({scalar_type(dtype)} {text})", dtype, width)


class Writer:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()
        self._label = "start"

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    @contextlib.contextmanager
    def loop(self, start: int, count: int, step: int, carried: list[Vector]) -> Iterator[str]:
        """Yields the index. The body reads `carried` and replaces its items, which afterwards hold the last values."""
        assert count > 0
        if count == 1:
            yield str(start)
            return
        before, label = self._label, f"loop{next(self._numbers)}"
        self.lines.append(f"br label %{label}\n{label}:")
        self._label, head, first = label, len(self.lines), list(carried)
        carried[:] = names = [one._replace(name=f"%{label}.{i}") for i, one in enumerate(carried)]
        yield f"%{label}.i"
        following = self.emit(f"add nsw i64 %{label}.i, {step}")
        self.lines[head:head] = [f"%{label}.i = phi i64 [{start}, %{before}], [{following}, %{self._label}]"] + [
            f"{one.name} = phi {one.type} [{old.name}, %{before}], [{new.name}, %{self._label}]"
            for one, old, new in zip(names, first, carried, strict=True)
        ]
        is_done = self.emit(f"icmp eq i64 {following}, {start + count * step}")
        self._label = f"{label}.end"
        self.lines.append(f"br i1 {is_done}, label %{self._label}, label %{label}\n{self._label}:")

    def address(self, dtype: DType, base: str, offset: str | int) -> str:
        return self.emit(f"getelementptr {scalar_type(dtype, True)}, ptr {base}, i64 {offset}") if offset else base

    def load(self, dtype: DType, pointer: str, width: int) -> Vector:
        stored = np.dtype(np.uint8) if dtype == BOOL else dtype
        name = self.emit(f"load <{width} x {scalar_type(stored)}>, ptr {pointer}, align {dtype.itemsize}")
        return self.cast(Vector(name, stored, width), dtype)

    def load_each(self, dtype: DType, pointers: Sequence[str]) -> Vector:
        stored = np.dtype(np.uint8) if dtype == BOOL else dtype
        vector, kind = Vector("poison", stored, len(pointers)), scalar_type(stored)
        for lane, pointer in enumerate(pointers):
            element = self.emit(f"load {kind}, ptr {pointer}, align {dtype.itemsize}")
            vector = vector._replace(name=self.emit(f"insertelement {vector}, {kind} {element}, i32 {lane}"))
        return self.cast(vector, dtype)

    def store(self, x: Vector, pointer: str) -> None:
        x = self.cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x
        self.lines.append(f"store {x}, ptr {pointer}, align {x.dtype.itemsize}")

    def shuffle(self, a: Vector, b: Vector | None, lanes: Sequence[int]) -> Vector:
        mask = ", ".join(f"i32 {lane}" if lane >= 0 else "i32 poison" for lane in lanes)
        name = self.emit(f"shufflevector {a}, {b or a._replace(name='poison')}, <{len(lanes)} x i32> <{mask}>")
        return Vector(name, a.dtype, len(lanes))

    def transposed(self, rows: Sequence[Vector]) -> list[Vector]:
        """Returns the columns of up to BLOCK rows of up to BLOCK lanes."""
        width = rows[0].width
        square = [self.shuffle(row, None, [*range(width), *[-1] * (BLOCK - width)]) for row in rows]
        square += [square[0]._replace(name="poison")] * (BLOCK - len(rows))
        for distance, low, high in _ROUNDS:
            for i in (i for i in range(BLOCK) if not i & distance):
                pair = square[i], square[i + distance]
                square[i], square[i + distance] = self.shuffle(*pair, low), self.shuffle(*pair, high)
        return [self.shuffle(square[i], None, range(len(rows))) for i in (0, 2, 1, 3, 4, 6, 5, 7)[:width]]

    def cast(self, x: Vector, dtype: DType) -> Vector:
        result, source = Vector("", dtype, x.width), x.dtype
        if dtype == source:
            return x
        if dtype == BOOL:
            return result._replace(
                name=self.emit(f"{'fcmp une' if source.kind == 'f' else 'icmp ne'} {x}, zeroinitializer")
            )
        if source.kind == "f" and dtype.kind != "f":  # frozen, as NaN would otherwise make later code undefined
            whole = Vector("", INT32 if dtype.itemsize < 4 else dtype, x.width)
            name = self.emit(f"fptosi {x} to {whole.type}")
            return self.cast(whole._replace(name=self.emit(f"freeze {whole.type} {name}")), dtype)
        if source.kind == "f":
            how = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
        elif dtype.kind == "f":
            how = "sitofp" if source.kind == "i" else "uitofp"
        elif source != BOOL and dtype.itemsize <= source.itemsize:
            how = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        else:
            how = "sext" if source.kind == "i" else "zext"
        return result._replace(name=self.emit(f"{how} {x} to {result.type}"))

    def operate(self, name: str, dtype: DType, *arguments: Vector) -> Vector:
        """Returns the result, of type `dtype`, of an elementwise operation."""
        a, b = arguments[0], arguments[-1]
        result, is_float = Vector("", dtype, a.width), b.dtype.kind == "f"
        table = _FLOAT if is_float else _SIGNED if b.dtype.kind == "i" else _UNSIGNED
        if name == "cast":
            return self.cast(a, dtype)
        if name in ("max", "min"):  # NaN wins, as in PyTorch
            keeps = self.operate("lt", BOOL, *((b, a) if name == "max" else (a, b)))
            if is_float:
                keeps = self.operate("or", BOOL, keeps, Vector(self.emit(f"fcmp uno {a}, {a.name}"), BOOL, a.width))
            return self.operate("select", dtype, keeps, a, b)
        if name == "select":
            instruction = f"select {', '.join(map(str, arguments))}"
        elif name == "fma":  # never implied, as a * a - a * a would then not be 0
            instruction = f"call {a.type} @llvm.fmuladd.{a.suffix}({', '.join(map(str, arguments))})"
        elif name == "bits":
            instruction = f"bitcast {a} to {result.type}"
        elif name in _INTRINSICS and is_float:
            instruction = f"call {a.type} @llvm.{_INTRINSICS[name]}.{a.suffix}({a})"
        elif name in table:
            instruction = f"{table[name]} {a}, {b.name}"
        else:
            raise Untraceable(f"{name} of {b.dtype} numbers has no machine code")
        return result._replace(name=self.emit(instruction))

    def packed(self, x: Vector, has_bfloat16: bool) -> Vector:
        """Returns each two neighbouring lanes as one word of two bfloat16s, rounded to the nearest even."""
        if has_bfloat16:
            halves = f"<{x.width} x bfloat>"
            halves += f" {self.emit(f'fptrunc {x} to {halves}')}"
        else:  # where LLVM would call a library
            bits = self.operate("bits", INT32, x)
            one, sixteen, under_half = (constant(number, INT32, x.width) for number in (1, 16, 0x7FFF))
            is_odd = self.operate("and", INT32, self.operate("ashr", INT32, bits, sixteen), one)
            bits = self.operate("add", INT32, bits, self.operate("add", INT32, under_half, is_odd))
            halves = str(self.cast(self.operate("ashr", INT32, bits, sixteen), np.dtype(np.int16)))
        words = Vector("", INT32, x.width // 2)
        return words._replace(name=self.emit(f"bitcast {halves} to {words.type}"))

    def add_products(self, total: Vector, a: Vector, b: Vector, has_bfloat16: bool) -> Vector:
        """Returns `total` plus the two products of each lane's packed bfloat16s."""
        if has_bfloat16 and total.width in (4, 8, 16):
            halves = f"<{2 * total.width} x bfloat>"
            factors = ", ".join(f"{halves} {self.emit(f'bitcast {one} to {halves}')}" for one in (a, b))
            function = f"@llvm.x86.avx512bf16.dpbf16ps.{32 * total.width}"
            return total._replace(name=self.emit(f"call {total.type} {function}({total}, {factors})"))
        for name, number in (("and", -(2**16)), ("shl", 16)):
            words = (self.operate(name, INT32, one, constant(number, INT32, total.width)) for one in (a, b))
            total = self.operate("fma", FLOAT32, *(self.operate("bits", FLOAT32, one) for one in words), total)
        return total

    def across(self, fold: str, x: Vector) -> Vector:
        """Returns the fold of a vector's lanes, in a fixed order."""
        if x.width == 1:
            return x
        half = x.width // 2
        halves = (self.shuffle(x, None, range(start, start + half)) for start in (0, half))
        total = self.across(fold, self.operate(fold, x.dtype, *halves))
        return self.operate(fold, x.dtype, total, self.shuffle(x, None, [x.width - 1])) if x.width % 2 else total
