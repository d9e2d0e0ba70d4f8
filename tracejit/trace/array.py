"""`Array`, the class of every value that users see, and `Concrete`, an Array that holds data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.runtime.buffers import MemoryView
from tracejit.runtime.devices import Device, current_device
from tracejit.trace import dtypes
from tracejit.trace.boundary import follows_jax, public
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import located
from tracejit.trace.errors.tracebacks import shorten
from tracejit.trace.observation import DATA_TYPES, recordings, tell
from tracejit.trace.types import ArrayType, Shape


class Array:
    """An immutable n-dimensional array, with NumPy's operators and methods.

    Make one with `tracejit.numpy.asarray` or another constructor. Inside a transformed function
    an Array is a tracer, which stands for a value that will be computed later.
    """

    __slots__ = ("__weakref__", "type", "weakness")
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    type: ArrayType
    weakness: Weakness

    def __init_subclass__(cls) -> None:
        DATA_TYPES.add(cls)

    @property
    def weak_type(self) -> bool:
        return bool(self.weakness)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def itemsize(self) -> int:
        return self.type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    @property
    def device(self) -> Device:
        """The device that holds this array."""
        return current_device()

    def devices(self) -> set[Device]:
        """A set that holds the array's one device."""
        return {self.device}

    def to_numpy(self) -> np.ndarray:
        """The data, for the eager path. Nothing may write to it."""
        raise TypeError("Array is abstract: make arrays with tracejit.numpy.asarray.")

    def concretize(self, purpose: str, *, drops_derivative: bool = False) -> np.ndarray:
        """The value, computed now if it is traced. `purpose` names what needs it, for the error."""
        return self.to_numpy()

    def with_weak_type(self, weak: Weakness) -> Array:
        """The same value, weak or strong. A weak value has 64 bits, or 32 if it was narrowed."""
        raise TypeError("Array is abstract: make arrays with tracejit.numpy.asarray.")

    @public
    def block_until_ready(self) -> Array:
        """Wait until the array is computed, and return it. On the CPU it always is."""
        return self

    def _scalar(self, purpose: str, *, drops_derivative: bool = False) -> Any:
        if self.size != 1:
            advice = "Use .any() or .all()." if purpose == "bool()" else "Index or reduce it first."
            kind = ValueError if purpose in ("bool()", "item()") else TypeError
            raise located(kind, f"{purpose}: expected one element, but got {self.type}. {advice}")
        return self.concretize(purpose, drops_derivative=drops_derivative).item()

    @public
    def __bool__(self) -> bool:
        return bool(self._scalar("bool()"))

    @public
    def __int__(self) -> int:
        return int(self._scalar("int()"))

    @public
    def __float__(self) -> float:
        return float(self._scalar("float()", drops_derivative=True))

    @public
    def __complex__(self) -> complex:
        return complex(self._scalar("complex()", drops_derivative=True))

    @public
    def __index__(self) -> int:
        if self.shape or self.dtype not in dtypes.INTEGER:
            raise located(
                TypeError, f"expected an integer scalar as an index or a size, but got {self.type}."
            )
        return int(self._scalar("using it as a Python index or size"))

    @public
    def item(self, *position: int) -> Any:
        """One element, as a Python number."""
        if position:
            return self.concretize("item()", drops_derivative=True).item(*position)
        return self._scalar("item()", drops_derivative=True)

    @public
    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers."""
        return self.concretize("tolist()", drops_derivative=True).tolist()

    @public
    def tobytes(self, order: Any = "C") -> bytes:
        """The elements as raw bytes, in C order or with "F" in Fortran's."""
        return np.asarray(self.concretize("tobytes()", drops_derivative=True), order="C").tobytes(order)

    @public
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = self.concretize("numpy.asarray()", drops_derivative=True)
        if copy or (dtype is not None and dtype != values.dtype):
            return np.array(values, dtype, order="C", copy=copy)
        # The reshape resets the strides of axes of length 1, which NumPy ignores and other libraries read.
        view = self._contiguous(values).reshape(-1).reshape(values.shape)
        view.flags.writeable = False
        return view

    def _contiguous(self, values: np.ndarray) -> np.ndarray:
        """This array's `values` in C order. Other libraries often take the address and ignore the strides."""
        return np.asarray(values, order="C")

    def __len__(self) -> int:
        try:  # a `public` wrapper would triple the cost
            if not self.type.shape:
                raise located(TypeError, "len(): a scalar has no length.")
            return self.type.shape[0]
        except TypeError as error:
            shorten(error)
            raise

    @public
    def __iter__(self) -> Iterator[Array]:
        if not self.shape:
            raise located(TypeError, "iter(): cannot iterate over a scalar.")
        return (self[position] for position in range(self.shape[0]))

    @public
    def __setitem__(self, index: Any, value: Any) -> None:
        raise located(TypeError, "arrays are immutable. Instead of x[i] = y, write x = x.at[i].set(y).")

    def __copy__(self) -> Array:
        return self.with_weak_type(self.weakness)

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()

    if TYPE_CHECKING:
        # These are library functions, which this layer cannot import. `numpy.methods` defines them all.
        def __getitem__(self, index: Any) -> Array: ...
        def _unary(self) -> Array: ...
        def _binary(self, other: Any) -> Array: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __matmul__ = _binary
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rmatmul__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary

        def __eq__(self, other: Any) -> Array: ...  # type: ignore[override]
        def __ne__(self, other: Any) -> Array: ...  # type: ignore[override]
        def _gives_array(self, *args: Any, **kwargs: Any) -> Array: ...
        def _gives_any(self, *args: Any, **kwargs: Any) -> Any: ...

        astype = copy = flatten = ravel = reshape = squeeze = swapaxes = transpose = view = _gives_array
        all = any = cumprod = cumsum = max = mean = min = prod = ptp = std = sum = var = _gives_array
        argmax = argmin = argpartition = argsort = searchsorted = sort = _gives_array
        choose = compress = diagonal = repeat = take = to_device = _gives_array
        clip = conj = conjugate = dot = round = trace = __round__ = _gives_array
        nonzero = __contains__ = __divmod__ = __rdivmod__ = _gives_any
        __array_function__ = __array_namespace__ = __array_ufunc__ = _gives_any
        __dlpack__ = __dlpack_device__ = _gives_any
        __cuda_array_interface__: Any
        T: Array
        mT: Array
        real: Array
        imag: Array
        at: Any
        aval: Any
        sharding: Any
        byteswap = addressable_data = _gives_array
        copy_to_host_async = is_ready = on_device_size_in_bytes = unsafe_buffer_pointer = _gives_any
        addressable_shards: list[Any]
        global_shards: list[Any]
        committed: bool
        is_fully_addressable: bool
        is_fully_replicated: bool
        format: Any


class Concrete(Array):
    """An array with data: a NumPy array, or memory that compiled code filled, or both.

    The native call path reads and writes these slots directly. `address` is None until the data
    is known to be contiguous; `owner` keeps that memory alive. All three are None once donated.
    """

    __slots__ = ("address", "host", "owner")
    host: np.ndarray | None
    address: int | None
    owner: Any

    def __init__(self, host: np.ndarray, type: ArrayType | None = None, weak: Weakness = False) -> None:
        """Wrap a NumPy array without copying it. Nothing may change it afterwards."""
        self.type = type or ArrayType(host.shape, host.dtype)
        self.weakness, self.host, self.address, self.owner = weak, host, None, None

    def to_numpy(self) -> np.ndarray:
        if recordings:
            tell("depend_on_values", self)
        if self.host is None:
            if self.address is None:
                raise located(
                    RuntimeError,
                    f"this {self.type} array was donated to a jitted function and no longer holds data. "
                    "Use that function's result, or remove the argument from donate_argnums.",
                )
            raw = np.asarray(MemoryView(self.owner, self.address, self.nbytes))
            self.host = raw.view(self.dtype).reshape(self.shape)
        return self.host

    def pin(self) -> Concrete:
        """Give the array an address, for compiled code. Data that is not contiguous is copied."""
        if self.address is None:
            host = self._contiguous(self.to_numpy())
            # The owner is set first: other threads may use the address as soon as it is there.
            if self.owner is None:
                self.owner = host
            self.host, self.address = self.owner, self.owner.ctypes.data
        return self

    def _contiguous(self, values: np.ndarray) -> np.ndarray:
        """The copy is made once. `host` keeps its strides, so looking changes no later sum's rounding."""
        if values.flags.c_contiguous and values.flags.aligned:
            return values
        if self.owner is None:
            copy = np.array(values, order="C")
            if self.owner is None:  # NumPy releases the GIL, and another thread's copy may be in use by now
                self.owner = copy
        return self.owner

    def __buffer__(self, flags: int) -> memoryview:
        """The buffer protocol, which classes can offer from Python 3.12 on."""
        if self.dtype in (dtypes.BFLOAT16, dtypes.KEY):
            raise located(BufferError, f"a buffer has no format for {self.type}. Use numpy.asarray.")
        return self.__array__().data

    def is_deleted(self) -> bool:
        """Whether the array was donated to a jitted function."""
        return self.host is None and self.address is None

    def delete(self) -> None:
        """Release the data. Using the array afterwards is an error."""
        self.host = self.address = self.owner = None

    def with_weak_type(self, weak: Weakness) -> Concrete:
        twin = Concrete.__new__(Concrete)
        twin.type, twin.weakness = self.type, weak
        twin.host, twin.address, twin.owner = self.host, self.address, self.owner
        if recordings:
            tell("note_variant", self, twin)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (np.array(self.to_numpy(), order="C"), self.weakness)

    def __str__(self) -> str:
        return repr(self) if self.dtype == dtypes.KEY or self.is_deleted() else str(self.to_numpy())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape else format(str(self), spec)

    def __repr__(self) -> str:
        if self.is_deleted():
            return f"Array(<donated>, {self.type})"
        if self.dtype == dtypes.KEY and follows_jax():
            bits = self.to_numpy()["key"]
            words = np.stack([bits >> 32, bits & 0xFFFFFFFF], axis=-1).astype(np.uint32)
            return f"Array({self.shape}, dtype={dtypes.printed(self.dtype)}) overlaying:\n{words}"
        values = self.to_numpy()["key"] if self.dtype == dtypes.KEY else self.to_numpy()
        options: dict[str, Any] = {**np.get_printoptions()}
        if options.get("override_repr"):
            return options["override_repr"](values)
        start = "Array(" + np.array2string(values, separator=", ", prefix="Array(", suffix=",") + ","
        hides_shape = self.size > options["threshold"] or (self.size == 0 and self.ndim > 1)
        parts = [f"shape={self.shape}"] * hides_shape + [f"dtype={dtypes.name(self.dtype)}"]
        end = ", ".join(parts + ["weak_type=True"] * self.weak_type) + ")"
        fits = len(start.rpartition("\n")[2]) + 1 + len(end) <= options["linewidth"]
        return start + (" " if fits else "\n      ") + end


def _unpickled(values: np.ndarray, weakness: Weakness) -> Concrete:
    """Pickle's protocol 5 may lend the caller's buffer, which they can still write to."""
    return Concrete(values if values.flags.owndata else values.copy(), None, weakness)
