"""Random programs that mix every dtype, and have jumps: rounding, comparisons, sorts, bits and keys.

One rounding may change their results by any amount, so `unexplained` judges them. They keep clear only of
what is left open: the sign of a zero or a NaN that a sum or a maximum makes, and overflow inside a sum.
"""

import functools
import math

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.fuzz import coverage, libraries
from tests.fuzz.programs import MAX_NESTING, Builder
from tests.primitives.rows import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, KEY, NUMBERS
from tracejit import lax, random
from tracejit.ad_checkpoint import checkpoint_name
from tracejit.primitives import checks, reductions, windows
from tracejit.primitives import elementwise as each
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.tracing.tracer import full

UINT64, COMPLEX = np.dtype(np.uint64), (np.dtype(np.complex64), np.dtype(np.complex128))
INEXACT = (*FLOATS, *COMPLEX)
DTYPES = (BOOL, BOOL, KEY, *INTEGERS, *FLOATS, *INEXACT, FLOAT32)
"""Some twice, to be drawn more often."""

_ANY_FLOAT = [each.neg, each.absolute, each.sign, each.floor, each.ceil, each.trunc, each.round_even]
_ANY_FLOAT += [each.tanh, each.logistic, each.sin, each.cos, each.erf, each.erfc, each.stop_gradient]
_ANY_FLOAT += [each.sech_squared, each.logistic_slope]
_SMALL = [each.exp, each.exp2, each.expm1, each.tan, each.tanh, each.sin, each.cos, each.logistic]
_POSITIVE = [each.sqrt, each.rsqrt, each.log, each.log2, each.log1p]
_DIVISIONS = [each.div, each.rem, each.floor_divide, each.remainder]
_BITWISE = [each.bitwise_and, each.bitwise_or, each.bitwise_xor]


def tamed(x):
    """Below 4 in size, and finite."""
    if x.dtype in COMPLEX:
        return lax.complex(tamed(x.real), tamed(x.imag)) * 0.7
    return tnp.where(tnp.abs(x) < 4, x, 1.5) if x.dtype in FLOATS else x


def on_grid(x):
    """A float whose every bit is settled, unless rounding moves it by a whole step."""
    return tnp.round(tamed(x) * 7.3) / 8 + 0.0


def converted(x, dtype):
    if x.dtype == dtype:
        return x
    if x.dtype == KEY:
        return converted(each.bitcast(x, dtype=UINT64), dtype)
    if dtype == KEY:
        return each.bitcast(converted(x, UINT64), dtype=KEY)
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        return converted(x.real - x.imag, dtype)
    if dtype in COMPLEX:
        return each.convert(tamed(x if x.dtype in INEXACT else converted(x, FLOAT32)), dtype=dtype)
    if dtype in FLOATS and x.dtype in INTEGERS:
        return tnp.clip(each.convert(x, dtype=dtype), -20, 20) * 0.23
    if x.dtype in FLOATS and dtype not in FLOATS:
        return x > 0.1 if dtype == BOOL else each.convert(x * 9.7, dtype=dtype)
    return each.convert(x, dtype=dtype)


def _flipped(x):
    return np.flip(x)


class Mixed(Builder):
    """`dtype` is that of the step at hand. Values that are picked in another are converted."""

    def grow(self, steps):
        families = [self.elementwise] * 9 + [self.view] * 4 + [self.reduction] * 3 + [self.indexing] * 3
        families += [self.comparison, self.conversion, self.product, self.ordering, self.calling]
        families += [self.control] * (2 if self.nesting < MAX_NESTING else 0)
        families += [self.masking] * (self.nesting == 0)
        self.used = set()
        for _ in range(steps):
            x = self.any()
            self.dtype = x.dtype if self.rng.random() < 0.75 else self.rng.choice(DTYPES)
            family = self.library if self.rng.random() < 0.03 else self.rng.choice(families)
            if self.dtype == KEY and family not in (self.view, self.indexing, self.control, self.comparison):
                family = self.sampling
            self.used.add(id(x))
            self.admit(family(converted(x, self.dtype)))
        return self

    def admit(self, result):
        if result.size <= max(4 * self.limit, 2000):
            self.pool.append(result.with_weak_type(False))

    def results(self):
        return [x for x in self.pool if id(x) not in self.used][-3:]

    def any(self):
        return super().pick()

    def pick(self):
        return converted(self.any(), self.dtype)

    def typed(self, shape, dtype):
        usual, self.dtype = self.dtype, dtype
        result, self.dtype = self.shaped(shape), usual
        return result

    def filled(self, shape):
        return converted(full(self.rng.choice([0, 1, 3]), shape, INT64), self.dtype)

    def bounded(self, shape):
        return tamed(self.shaped(shape)) * 0.25 if self.dtype in INEXACT else self.shaped(shape)

    def condition(self, x):
        return self.typed(x.shape, BOOL)

    def decision(self, x):
        return self.typed((), BOOL)

    def operand(self, x):
        if self.rng.random() < 0.15:
            return self.filled(x.shape)
        return tnp.broadcast_to(self.partner(x), x.shape)

    def elementwise(self, x):
        rng, y = self.rng, self.operand(x)
        if x.dtype in INEXACT:
            return self.inexact(x, y)
        unary, binary = [each.bitwise_not], [*_BITWISE, each.add, each.mul, each.maximum, each.minimum]
        if x.dtype != BOOL:
            unary += [each.neg, each.absolute, each.sign, each.popcount]
            binary += [each.sub, each.power, each.shift_left, each.shift_right, *_DIVISIONS]
            if rng.random() < 0.3:  # constants have code of their own, divisors above all
                limits = np.iinfo(x.dtype)
                value = rng.choice([0, 1, 2, 3, 7, 8, 10, 64, limits.max, limits.min, -(limits.min < 0)])
                y = full(value, x.shape, x.dtype)
        primitive = rng.choice(unary + binary)
        return primitive(x) if primitive in unary else primitive(x, y)

    def inexact(self, x, y):
        rng, small, other = self.rng, tamed(x), tamed(y)
        positive = small + 4.5
        choices = [
            lambda: rng.choice([each.add, each.sub])(x, y),
            lambda: x * other * 0.5,
            lambda: small * other - y,
            lambda: x / (other + 4.5),
            lambda: rng.choice(_SMALL)(small * 0.3),
            lambda: rng.choice(_POSITIVE)(positive),
            lambda: each.power(positive, other * 0.25),
        ]
        if x.dtype in COMPLEX:
            return rng.choice([*choices, lambda: tnp.conj(x), lambda: tnp.abs(x), lambda: x * 1j - 0.3])()
        choices += [lambda: rng.choice(_ANY_FLOAT)(x)] * 4
        choices += [
            lambda: rng.choice([each.maximum, each.minimum])(x, y),
            lambda: rng.choice(_DIVISIONS)(small, (other + 4.5) * rng.choice([0.3, -0.3])),
            lambda: rng.choice([each.copysign, each.atan2])(x, on_grid(y) + 0.0625),
            lambda: rng.choice([lambda: each.cbrt(positive), lambda: each.erf_inv(small * 0.23)])(),
            lambda: each.nextafter(
                lax.optimization_barrier(on_grid(x) + 0.0625),
                checkpoint_name(lax.reduce_precision(on_grid(y), 4, 2), "y"),
            ),
        ]
        return rng.choice(choices)()

    def comparison(self, x):
        ordered = x.dtype != KEY and x.dtype not in COMPLEX
        mask = self.rng.choice([each.eq, each.ne] + [each.lt, each.le] * 2 * ordered)(x, self.operand(x))
        if self.rng.random() < 0.3:
            return mask
        dtype = self.any().dtype
        return each.select(mask, self.typed(x.shape, dtype), self.typed(x.shape, dtype))

    def conversion(self, x):
        rng = self.rng
        if x.dtype in COMPLEX:
            return rng.choice([tnp.real, tnp.imag])(x)
        if x.dtype in FLOATS and rng.random() < 0.5:
            return each.bitcast(
                on_grid(x), dtype=rng.choice([d for d in INTEGERS if d.itemsize == x.itemsize])
            )
        if x.dtype in INTEGERS and rng.random() < 0.5:
            checks.check_fit(each.popcount(x), dtype=np.dtype(np.int8), source=UNKNOWN_SOURCE)
            return tamed(each.bitcast(x, dtype=rng.choice([d for d in NUMBERS if d.itemsize == x.itemsize])))
        result = each.convert(x, dtype=rng.choice([BOOL, *NUMBERS]))
        return tnp.log1p(tnp.minimum(tnp.abs(result), 6e4)) if result.dtype in FLOATS else result

    def factors(self, x):
        """Values whose product stays in range, in any order."""
        return (
            1 + tamed(x) * (0.2 / max(x.size, 1)) if x.dtype in INEXACT else x if x.dtype == BOOL else x | 1
        )

    def reduction(self, x):
        rng = self.rng
        x = x if x.ndim else x[None]
        axis, axes = self.axis(x), tuple(sorted(rng.sample(range(x.ndim), rng.randint(1, x.ndim))))

        def running(combine, x):
            return reductions.cumulative(x, axis=axis, combine=combine, reverse=rng.random() < 0.3)

        terms = x * (1 / math.sqrt(max(x.size, 1))) if x.dtype in INEXACT else x
        choices = [
            lambda: reductions.reduce_sum(terms, axes=axes),
            lambda: reductions.reduce_prod(self.factors(x), axes=axes),
            lambda: running("add", terms),
            lambda: running("mul", self.factors(x)),
        ]
        if x.dtype not in COMPLEX and x.size:
            choices += [
                lambda: rng.choice([reductions.reduce_max, reductions.reduce_min])(x, axes=axes),
                lambda: rng.choice([reductions.argmax, reductions.argmin])(x, axis=axis),
                lambda: running(rng.choice(["max", "min"]), x),
                lambda: each.maximum(x, tnp.broadcast_to(tnp.flip(x.min(axes, keepdims=True)), x.shape)),
            ]
        return rng.choice(choices)()

    def ordering(self, x):
        rng = self.rng
        if x.ndim == 0 or x.size > 5000 or x.dtype in COMPLEX:
            return x
        axis = self.axis(x)
        steps = {name: rng.randint(1, 3) for name in ("size", "stride", "dilation")}
        return rng.choice(
            [
                lambda: lax.sort(x, axis),
                lambda: lax.sort_key_val(x, self.typed(x.shape, rng.choice(NUMBERS)), axis)[1],
                lambda: rng.choice(lax.top_k(x, rng.randint(0, min(x.shape[axis], 9)), axis=axis)),
                lambda: windows.windows(x, axis=axis, **steps),
            ]
        )()

    def indexing(self, x):
        """The indices are any integers of the pool, so most are far out of range."""
        rng = self.rng
        if x.ndim == 0 or x.size == 0:
            return x
        axis, shape = self.axis(x), rng.choice([(), (0,), (3,), (2, 5), (37,)])
        size, before = x.shape[axis], (slice(None),) * axis
        wild = self.typed(shape, rng.choice(INTEGERS))
        near = self.positions(shape, 2 * size + 2) - size - 1
        unproven = tnp.where((near >= -size) & (near < size), near, 0)
        index, mode = rng.choice(
            [(wild, "clip"), (wild, "drop"), (near, "clip"), (near, "drop"), (unproven, None)]
        )
        place, sizes = x.at[(*before, index)], (*x.shape[:axis], *shape, *x.shape[axis + 1 :])
        window = tuple(rng.randint(0 if rng.random() < 0.1 else 1, n) for n in x.shape)
        starts = [self.typed((), wild.dtype) for _ in x.shape]
        choices = [
            lambda: place.get(mode=mode and "clip"),
            lambda: place.set(self.shaped(sizes), mode=mode),
            lambda: lax.dynamic_slice(x, starts, window),
            lambda: lax.dynamic_update_slice(x, self.shaped(window), starts),
        ]
        if x.dtype != KEY:
            choices += [
                lambda: place.get(mode="fill", fill_value=1),
                lambda: place.add(self.shaped(sizes), mode=mode),
                lambda: place.multiply(lax.stop_gradient(self.factors(self.shaped(sizes))), mode=mode),
            ]
        if x.dtype != KEY and x.dtype not in COMPLEX:
            choices += [lambda: rng.choice([place.max, place.min])(self.shaped(sizes), mode=mode)]
        return rng.choice(choices)()

    def product(self, x):
        if x.ndim == 0:
            return x
        y, dimensions, shared = self.contraction(x)
        result = lax.dot_general(tamed(x), tamed(y), dimensions)
        return result * (1 / (1 + shared)) if x.dtype in INEXACT else result

    def library(self, x):
        operation = self.rng.choice(libraries.OPERATIONS)
        if operation not in (libraries.convolution, libraries.sparse_product):
            self.dtype = x.dtype if x.dtype in COMPLEX else self.rng.choice([FLOAT32, FLOAT64, *COMPLEX])
        return operation(self, converted(x, self.dtype))

    def masking(self, x):
        self.dtype = x.dtype if x.dtype in FLOATS else self.rng.choice(FLOATS)
        return super().masking(converted(x, self.dtype))

    def sampling(self, keys):
        rng, shape = self.rng, self.rng.choice([(), (), (0,), (3,), (2, 5)])
        draw = rng.choice(
            [
                functools.partial(random.split, num=rng.randint(1, 3)),
                functools.partial(random.fold_in, data=self.position(99)),
                functools.partial(random.bits, shape=shape, dtype=rng.choice(INTEGERS[4:])),
                functools.partial(random.uniform, shape=shape, dtype=rng.choice(FLOATS)),
                functools.partial(random.normal, shape=shape),
                random.key_data,
            ]
        )
        return tracejit.vmap(draw)(keys.reshape(-1)[:300]) if keys.ndim else draw(keys)

    def calling(self, x):
        def function(x):
            return tamed(x) * tamed(x)

        def backward(x, cotangent):
            return coverage.custom_linear(lambda x, c: tracejit.vjp(function, x)[1](c), x, cotangent)

        forward, reverse = tracejit.custom_jvp(function), tracejit.custom_vjp(function)
        forward.defjvp(lambda primals, tangents: tracejit.jvp(function, primals, tangents))
        reverse.defvjp(lambda x: (function(x), x), backward)

        def on_host(x):
            type = tracejit.ShapeDtypeStruct(x.shape, x.dtype)
            return tracejit.pure_callback(_flipped, type, lax.stop_gradient(x), vmap_method="sequential")

        return self.rng.choice([forward, reverse, reverse, on_host] if x.dtype in INEXACT else [on_host])(x)
