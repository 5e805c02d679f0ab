"""Calls of machine code that are bound to their arrays, and that join into one call with no Python between them.

A call is a block of 64-bit words: a function's address, and then its arguments. The function is given the block, and
returns 0, or the address of the block that failed. Whatever changes between calls must lie in an array.
"""

import ctypes
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numba
import numpy as np

from relive.core import machine_code
from relive.core.types import Array

Stage = Callable[[], object]  # a Call, or Python
Failure = Callable[[], Exception]
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)


class Call:
    """A bound call. Its arguments are numbers, or arrays and other calls, which are passed by address."""

    def __init__(self, function: int, *arguments: Any, failure: Failure | None = None) -> None:
        self._arguments = arguments  # the block holds only their addresses
        self._block = np.array([function, *map(_word, arguments)], np.uint64)
        self.address: int = self._block.ctypes.data
        self._run = functools.partial(_ENTRY(function), ctypes.c_void_p(self.address))
        self.failures: dict[int, Failure] = {self.address: failure} if failure else {}
        for argument in arguments:
            if isinstance(argument, Call):
                self.failures |= argument.failures

    def __call__(self) -> None:
        if failed := self._run():
            raise self.failures[failed]()


def _word(argument: Any) -> int:
    if isinstance(argument, Call):
        return argument.address
    if isinstance(argument, float):
        return int(np.float64(argument).view(np.uint64))
    return int(argument.ctypes.data if isinstance(argument, np.ndarray) else argument) % 2**64


def function_ir(body: str, **arguments: str) -> str:
    """Returns the IR of a call's function, in which the block's arguments have these names and types."""
    loads = "".join(
        f"%{name}.at = getelementptr i64, ptr %block, i64 {i}\n%{name} = load {kind}, ptr %{name}.at\n"
        for i, (name, kind) in enumerate(arguments.items(), 1)
    )
    head = f"define i64 {machine_code.NAME}(ptr %block) {machine_code.ATTRIBUTES}"
    return f"{head} {{\nstart:\n{loads}{body}\n}}\n"


def invoke_ir(result: str, call: str) -> str:
    """Returns IR that makes the call at the pointer named `call`, and names its status `result`."""
    return f"%{result}.code = load ptr, ptr %{call}\n%{result} = call i64 %{result}.code(ptr %{call})"


_SEQUENCE = function_ir(
    f"""br label %next
next:
  %i = phi i64 [2, %start], [%after, %run]
  %is_done = icmp eq i64 %i, %end
  br i1 %is_done, label %out, label %run
run:
  %place = getelementptr ptr, ptr %block, i64 %i
  %call = load ptr, ptr %place
  {invoke_ir("status", "call")}
  %after = add i64 %i, 1
  %is_well = icmp eq i64 %status, 0
  br i1 %is_well, label %next, label %out
out:
  %result = phi i64 [0, %next], [%status, %run]
  ret i64 %result""",
    end="i64",
)

_REPEAT = function_ir(
    f"""br label %next
next:
  %i = load i64, ptr %span
  %end.at = getelementptr i64, ptr %span, i64 1
  %end = load i64, ptr %end.at
  %is_done = icmp sge i64 %i, %end
  br i1 %is_done, label %out, label %run
run:
  {invoke_ir("status", "call")}
  %is_well = icmp eq i64 %status, 0
  br i1 %is_well, label %count, label %out
count:
  %after = add i64 %i, 1
  store i64 %after, ptr %span
  br label %next
out:
  %result = phi i64 [0, %next], [%status, %run]
  ret i64 %result""",
    span="ptr",
    call="ptr",
)

_EVERY = function_ir(
    f"""%i = load i64, ptr %span
  %number = add i64 %i, 1
  %phase = srem i64 %number, %period
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %run, label %out
run:
  {invoke_ir("status", "call")}
  ret i64 %status
out:
  ret i64 0""",
    span="ptr",
    period="i64",
    call="ptr",
)


def _row_copier(like: Array, addressing: str, **arguments: str) -> int:
    """Returns a function that copies `%count` rows like these. `addressing` names row `%i`'s `%from` and `%to`."""
    size = like.nbytes // len(like)  # as a constant, so that a small row is a few moves
    body = f"""br label %next
next:
  %i = phi i64 [0, %start], [%after, %copy]
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %done, label %copy
copy:
  {addressing.replace("ROW", f"[{size} x i8]")}
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 {size}, i1 false)
  %after = add i64 %i, 1
  br label %next
done:
  ret i64 0"""
    return machine_code.load(function_ir(body, **arguments))


def sequence(stages: Iterable[Stage]) -> Stage:
    """Returns a stage that does these in turn. Neighbours that are calls become one, so it is a Call if all are."""
    joined = list[Stage]()
    flat = (one for stage in stages for one in (stage.stages if isinstance(stage, _Mixed) else [stage]))
    for are_calls, group in itertools.groupby(flat, lambda stage: isinstance(stage, Call)):
        neighbours = list(group)
        joined += [join(neighbours)] if are_calls else neighbours  # type: ignore[arg-type]
    return joined[0] if len(joined) == 1 else _Mixed(joined) if joined else join([])


def join(calls: Sequence[Call]) -> Call:
    """Returns a call that makes these in turn, until one fails."""
    return calls[0] if len(calls) == 1 else Call(machine_code.load(_SEQUENCE), 2 + len(calls), *calls)


class _Mixed:
    def __init__(self, stages: list[Stage]) -> None:
        self.stages = stages

    def __call__(self) -> None:
        for stage in self.stages:
            stage()


def repeat(span: Array, stage: Stage) -> Stage:
    """Returns a stage that does `stage` and adds 1 to `span[0]`, until that reaches `span[1]`."""
    if isinstance(stage, Call):
        return Call(machine_code.load(_REPEAT), span, stage)

    def loop() -> None:
        for done in range(*span.tolist()):
            stage()
            span[0] = done + 1

    return loop


def every(span: Array, period: int, stage: Stage) -> Stage:
    """Returns a stage that does `stage` in the last of each `period` rounds of `repeat(span, ...)`."""
    if period == 1:
        return stage
    if isinstance(stage, Call):
        return Call(machine_code.load(_EVERY), span, period, stage)
    return lambda: None if (span[0] + 1) % period else stage()


def take(rows: Array, slots: Array, out: Array) -> Call:
    """Returns a call that does `out[...] = rows[slots]`. The slots must be in range."""
    size = rows.nbytes // len(rows)
    is_packed = all(one.flags.c_contiguous for one in (rows, slots, out))
    assert is_packed and slots.dtype == np.int64 and out.dtype == rows.dtype and out.nbytes == size * slots.size
    addressing = """%slot.at = getelementptr i64, ptr %slots, i64 %i
  %slot = load i64, ptr %slot.at
  %from = getelementptr ROW, ptr %rows, i64 %slot
  %to = getelementptr ROW, ptr %out, i64 %i"""
    function = _row_copier(rows, addressing, rows="ptr", slots="ptr", count="i64", out="ptr")
    return Call(function, rows, slots, slots.size, out)


def put(rows: Array, position: Array, new: Array) -> Call:
    """Returns a call that writes `new` into the circular array `rows`, from row number `position[0]` on."""
    assert (
        rows.flags.c_contiguous
        and new.flags.c_contiguous
        and (new.dtype, new.shape[1:]) == (rows.dtype, rows.shape[1:])
    )
    addressing = """%first = load i64, ptr %position
  %number = add i64 %first, %i
  %slot = urem i64 %number, %capacity
  %from = getelementptr ROW, ptr %new, i64 %i
  %to = getelementptr ROW, ptr %rows, i64 %slot"""
    function = _row_copier(rows, addressing, rows="ptr", capacity="i64", position="ptr", new="ptr", count="i64")
    return Call(function, rows, len(rows), position, new, len(new))


def bind(kernel: Any, *arguments: Any, failure: Failure | None = None) -> Stage:
    """Returns a call of a Numba kernel on these arrays and numbers. With `failure`, it returns whether it succeeded."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]

        def interpreted() -> None:
            if not kernel(*arguments) and failure:
                raise failure()

        return interpreted
    address, kinds = _compiled(kernel, tuple(map(numba.typeof, arguments)))
    words = [word for argument in arguments for word in _as_numba_passes(argument)]
    assert len(kinds) == len(words), "Numba's calling convention has changed"
    function = machine_code.load(_kernel_caller(kinds, is_checked=failure is not None))
    return Call(function, address, *words, failure=failure or (lambda: RuntimeError(f"{kernel.__name__} failed")))


@functools.cache
def _compiled(kernel: Any, signature: tuple[Any, ...]) -> tuple[int, tuple[str, ...]]:
    """Returns the address of a kernel's code, and the IR types of its arguments."""
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    expected = compiled.target_context.call_conv.get_function_type(compiled.signature.return_type, signature)
    kinds = tuple(re.sub(r".*\*$", "ptr", str(kind)) for kind in expected.args[2:])
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name), kinds


def _as_numba_passes(argument: Any) -> list[Any]:
    if isinstance(argument, np.ndarray):  # with no owner, so that nothing counts references
        return [0, 0, argument.size, argument.itemsize, argument, *argument.shape, *argument.strides]
    assert isinstance(argument, int | float | np.integer)
    return [argument]


@functools.cache
def _kernel_caller(kinds: tuple[str, ...], is_checked: bool) -> str:
    """A kernel returns 0 or -2 unless it raised, and writes its result through its first argument."""
    arguments = {f"a{i}": kind for i, kind in enumerate(kinds)}
    listed = "".join(f", {kind} %{name}" for name, kind in arguments.items())
    body = f"""%result = alloca [2 x i64]
  %error = alloca ptr
  %code = call i32 %kernel(ptr %result, ptr %error{listed})
  %masked = add i32 %code, 2
  %rest = and i32 %masked, -3
  %has_returned = icmp eq i32 %rest, 0
  %answer = load i8, ptr %result
  %is_true = icmp ne i8 %answer, 0
  %is_well = select i1 %has_returned, i1 {"%is_true" if is_checked else "true"}, i1 false
  %own = ptrtoint ptr %block to i64
  %status = select i1 %is_well, i64 0, i64 %own
  ret i64 %status"""
    return function_ir(body, kernel="ptr", **arguments)
