"""Helper threads that take part of a call, if they get to it first.

A part is the same whichever thread does it, so results never depend on timing. The caller offers a part, does its own,
and takes the offer back if nobody has claimed it, so a helper that has no core holds nothing up.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Sequence

from relive.core import machine_code
from relive.core.calls import Call, function_ir, invoke_ir

# A mailbox's words, each in a cache line of its own.
_FIELDS = ("offer", "status", "is_asleep", "is_taken", "rest", "cpu")
_PLACES = "\n".join(f"%{name} = getelementptr i64, ptr %mailbox, i64 {16 * i}" for i, name in enumerate(_FIELDS))
_PENDING = -1
_IDLE_SPINS = 2**15  # before a helper sleeps: about half a millisecond
_PATIENCE_SPINS = 2**15  # after which a helper is taken to have lost its core
_REST = 300  # the parts that are then not offered


def _pause() -> str:
    return "call void @llvm.x86.sse2.pause()" if machine_code.is_x86() else ""


# Linux may wake a helper on the caller's core and leave it there. Barring that core for a moment moves it.
_MOVE_AWAY = """%here = call i32 %getcpu()
  %there = load atomic i32, ptr %cpu monotonic, align 8
  %is_shared = icmp eq i32 %here, %there
  br i1 %is_shared, label %move, label %moved
move:
  store i1024 0, ptr %mask
  call i32 %getaffinity(i32 0, i64 128, ptr %mask)
  %allowed = load i1024, ptr %mask
  %place = zext i32 %here to i1024
  %bit = shl i1024 1, %place
  %others = xor i1024 %allowed, %bit
  store i1024 %others, ptr %mask
  call i32 %setaffinity(i32 0, i64 128, ptr %mask)
  store i1024 %allowed, ptr %mask
  call i32 %setaffinity(i32 0, i64 128, ptr %mask)
  store atomic i32 -2, ptr %cpu monotonic, align 8
  br label %moved"""
_NOTE_CPU = "%here = call i32 %getcpu()\n  store atomic i32 %here, ptr %cpu monotonic, align 8"
_IS_LINUX = sys.platform == "linux"
_SYSTEM = ("yield", "getcpu", "getaffinity", "setaffinity")  # Linux's functions, each with sched_ before its name


def _serve_ir() -> str:
    body = f"""{_PLACES}
  %mask = alloca i1024
  br label %look
look:
  %idle = phi i64 [0, %start], [0, %run], [0, %sleep], [%longer, %spin], [%longer, %moved]
  %offered = load atomic ptr, ptr %offer monotonic, align 8
  %is_offered = icmp ne ptr %offered, null
  br i1 %is_offered, label %claim, label %spin
claim:
  %call = atomicrmw xchg ptr %offer, ptr null acquire
  %is_ours = icmp ne ptr %call, null
  br i1 %is_ours, label %run, label %spin
run:
  {invoke_ir("result", "call")}
  store atomic i64 %result, ptr %status release, align 8
  br label %look
spin:
  {_pause()}
  %longer = add i64 %idle, 1
  %phase = and i64 %longer, 255
  %is_turn = icmp eq i64 %phase, 0
  br i1 %is_turn, label %give_way, label %look
give_way:
  {_MOVE_AWAY if _IS_LINUX else "br label %moved"}
moved:
  call i32 %yield()
  %is_tired = icmp sge i64 %longer, {_IDLE_SPINS}
  br i1 %is_tired, label %sleep, label %look
sleep:
  store atomic i64 1, ptr %is_asleep seq_cst, align 8
  call i32 %acquire(ptr %lock, i32 1)
  br label %look"""
    return function_ir(body, **dict.fromkeys(("mailbox", "lock", "acquire", *_SYSTEM), "ptr"))


def _fork_ir() -> str:
    body = f"""{_PLACES}
  %resting = load atomic i64, ptr %rest monotonic, align 8
  %is_resting = icmp sgt i64 %resting, 0
  br i1 %is_resting, label %count_rest, label %take
count_rest:
  %less = sub i64 %resting, 1
  store atomic i64 %less, ptr %rest monotonic, align 8
  br label %alone
take:
  %was_taken = atomicrmw xchg ptr %is_taken, i64 1 acquire
  %is_free = icmp eq i64 %was_taken, 0
  br i1 %is_free, label %post, label %alone
alone:
  {invoke_ir("first", "ours")}
  {invoke_ir("second", "theirs")}
  br label %out
post:
  {_NOTE_CPU if _IS_LINUX else ""}
  store atomic i64 {_PENDING}, ptr %status monotonic, align 8
  store atomic ptr %theirs, ptr %offer release, align 8
  %asleep = load atomic i64, ptr %is_asleep monotonic, align 8
  %must_wake = icmp ne i64 %asleep, 0
  br i1 %must_wake, label %wake, label %work
wake:
  store atomic i64 0, ptr %is_asleep seq_cst, align 8
  call void %release(ptr %lock)
  br label %work
work:
  {invoke_ir("own", "ours")}
  %left = atomicrmw xchg ptr %offer, ptr null acquire
  %is_left = icmp ne ptr %left, null
  br i1 %is_left, label %take_back, label %wait
take_back:
  {invoke_ir("unclaimed", "theirs")}
  br label %free
wait:
  %spins = phi i64 [0, %work], [%more, %spin], [%more, %give_way]
  %helped = load atomic i64, ptr %status acquire, align 8
  %is_pending = icmp eq i64 %helped, {_PENDING}
  br i1 %is_pending, label %spin, label %free
spin:
  {_pause()}
  %more = add i64 %spins, 1
  %is_late = icmp sgt i64 %more, %patience
  br i1 %is_late, label %give_way, label %wait
give_way:
  store atomic i64 {_REST}, ptr %rest monotonic, align 8
  call i32 %yield()
  br label %wait
free:
  %other = phi i64 [%unclaimed, %take_back], [%helped, %wait]
  store atomic i64 0, ptr %is_taken release, align 8
  br label %out
out:
  %a = phi i64 [%first, %alone], [%own, %free]
  %b = phi i64 [%second, %alone], [%other, %free]
  %is_well = icmp eq i64 %a, 0
  %result = select i1 %is_well, i64 %b, i64 %a
  ret i64 %result"""
    pointers = dict.fromkeys(("ours", "theirs", "mailbox", "lock", "release", *_SYSTEM), "ptr")
    return function_ir(body, **pointers, patience="i64")


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _python_api(name: str, *arguments: int) -> int:
    """CPython's own threads and locks are portable, and need no GIL."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
    return prototype((name, ctypes.pythonapi))(*arguments) or 0


@functools.cache
def _helper(number: int, process: int) -> tuple[int, ...]:
    """Starts a helper, for the life of the process, and returns what a fork needs to reach it."""
    if sys.platform == "win32":
        system = [_address(ctypes.windll.kernel32.SwitchToThread), 0, 0, 0]
    else:
        system = [_address(getattr(ctypes.CDLL(None), f"sched_{name}", None)) for name in _SYSTEM]
    lock = _python_api("PyThread_allocate_lock")
    _python_api("PyThread_acquire_lock", lock, 1)
    mailbox = _python_api("PyMem_RawCalloc", 16 * len(_FIELDS), 8)
    acquire, release = ctypes.pythonapi.PyThread_acquire_lock, ctypes.pythonapi.PyThread_release_lock
    words = [machine_code.load(_serve_ir()), mailbox, lock, _address(acquire), *system]
    block = _python_api("PyMem_RawCalloc", len(words), 8)
    ctypes.memmove(block, (ctypes.c_uint64 * len(words))(*words), 8 * len(words))
    _python_api("PyThread_start_new_thread", words[0], block)  # if it fails, nobody claims an offer
    return mailbox, lock, _address(release), *system


def parallel(parts: Sequence[Call], cycles: float = 0) -> Call:
    """Returns a call that makes these independent ones at once. `cycles` is about how long each takes."""
    call = parts[0]
    for number, part in enumerate(parts[1:]):
        patience = _PATIENCE_SPINS + int(cycles) // 32
        call = Call(machine_code.load(_fork_ir()), call, part, *_helper(number, os.getpid()), patience)
    return call
