"""Running compiled CPU code with each argument, each result and the arena against an inaccessible page.

The code assumes only that an element is aligned, so an array can end exactly where the page begins.
"""

import contextlib
import copy
import ctypes
import dataclasses
import mmap
from unittest import mock

import numpy as np

from tracejit.execution.debugging.guarded import poison_for
from tracejit.runtime.buffers import ALIGNMENT, bytes_of
from tracejit.runtime.native.executable import Executable
from tracejit.trace.array import Concrete

_GUARD_BYTES, _FILLER, _PROT_NONE = 64 * mmap.PAGESIZE, 0x5A, 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fenced:
    """Bytes that touch a guard at their "start" or "end". Filler lies between them and the other guard."""

    def __init__(self, size, side, content, writable=True):
        room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, room + 2 * _GUARD_BYTES, flags=mmap.MAP_PRIVATE)
        whole = np.frombuffer(mapping, np.uint8)
        slack = room - size
        start, rest = (slack, 0) if side == "end" else (0, size)
        self.bytes = np.ndarray(size, np.uint8, whole, _GUARD_BYTES + start)
        self.filler = np.ndarray(slack, np.uint8, whole, _GUARD_BYTES + rest)
        self.bytes[:], self.filler[:] = content, _FILLER
        access = mmap.PROT_READ | mmap.PROT_WRITE * writable
        for offset, length, allowed in ((0, whole.size, _PROT_NONE), (_GUARD_BYTES, room, access)):
            if _mprotect(whole.ctypes.data + offset, length, allowed):
                raise OSError(ctypes.get_errno(), "mprotect failed")


def _run_fenced(executable, binder, side, args, types, donated, arena_bytes):
    layout = executable.layout
    memories = [
        Fenced(x.nbytes, side, bytes_of(x.to_numpy()), writable=n in donated) for n, x in enumerate(args)
    ]
    memories += [Fenced(type.nbytes, side, poison_for(type.dtype)) for type in types]
    memories.append(Fenced(-(-arena_bytes // ALIGNMENT) * ALIGNMENT, side, 0xFF))
    # All its memory is passed as arguments, which land where it looks for results and arena.
    bare = copy.copy(executable)
    bare.layout = dataclasses.replace(layout, result_bytes=[], reused={}, arena_bytes=0)
    arrays = [Concrete(memory.bytes).pin() for memory in memories]
    invoke = binder(bare, Concrete, [None] * len(arrays), [])([x.type for x in arrays], [], [0])
    assert invoke(*arrays) is not None
    assert all((memory.filler == _FILLER).all() for memory in memories), "a write outside a buffer"
    places = [layout.reused.get(n, len(args) + n) for n in range(len(types))]
    return [memories[n].bytes.copy().view(type.dtype).reshape(type.shape) for n, type in zip(places, types)]


@contextlib.contextmanager
def guard_pages(side, donated=()):
    """Functions that are jitted inside run twice: first on fenced memory. Yields those runs' results.

    Only the `donated` arguments can be written to. One may serve as work space, without holding a result.
    """
    runs, binder = [], Executable.binder

    def guarded_binder(executable, *specification):
        def bind(inputs, outputs, nbytes):
            invoke = binder(executable, *specification)(inputs, outputs, nbytes)

            def twice(*args):
                if [getattr(x, "address", None) and x.type for x in args] == list(inputs):
                    runs.append(_run_fenced(executable, binder, side, args, outputs, donated, nbytes[-1]))
                return invoke(*args)

            return twice

        return bind

    with mock.patch.object(Executable, "binder", guarded_binder):
        yield runs
