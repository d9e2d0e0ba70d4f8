"""The size of this thread's stack. LLVM does not look, and crashes the process if it runs out."""

from __future__ import annotations

import ctypes
import threading

COMPILER_BYTES = 512 * 1024
"""The smallest stack on which a compilation is attempted."""

_thread = threading.local()


def _stack_bytes() -> int | None:
    libc = ctypes.CDLL(None)
    libc.pthread_self.restype = ctypes.c_void_p
    thread = ctypes.c_void_p(libc.pthread_self())
    if hasattr(libc, "pthread_get_stacksize_np"):  # macOS
        libc.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return libc.pthread_get_stacksize_np(thread)
    attributes, size = (ctypes.c_int64 * 16)(), ctypes.c_size_t()
    if not hasattr(libc, "pthread_getattr_np") or libc.pthread_getattr_np(thread, attributes):
        return None
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    libc.pthread_attr_destroy(attributes)
    return size.value


def require_room_to_compile() -> None:
    if not hasattr(_thread, "size"):
        _thread.size = _stack_bytes()
    if _thread.size is not None and _thread.size < COMPILER_BYTES:
        raise RuntimeError(
            f"compiling needs a stack of {COMPILER_BYTES // 1024} KB, but this thread has "
            f"{_thread.size // 1024} KB. Call the function once from the main thread first, or raise "
            "threading.stack_size before the thread starts."
        )
