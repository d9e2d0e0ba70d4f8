"""Special functions in mpmath, in forms that are quick and do not cancel at any float64 argument."""

import functools
import itertools

import mpmath as mp

_FAR = 1e4
"""The exponential of this is far outside every dtype's range."""


def exp(x):
    return mp.exp(max(min(x, _FAR), -_FAR))


def _fraction(first, terms):
    """`first + a1 / (b1 + a2 / (b2 + ...))` for `terms(n) = an, bn`, by Lentz's method."""
    value, forward, backward = first, first, 0
    for n in itertools.count(1):
        above, below = terms(n)
        forward, backward = below + above / forward, 1 / (below + above * backward)
        value *= forward * backward
        if abs(forward * backward - 1) < 16 * mp.eps:
            return value


def erfcx(x):
    if x > 40:
        return 1 / (mp.sqrt(mp.pi) * _fraction(x, lambda n: (mp.mpf(n) / 2, x)))
    return exp(x * x) * mp.erfc(x)


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2 if abs(x) < 45 else mp.mpf(x > 0)


def log_ndtr(x):
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p):
    return _ndtri(p, mp.mp.prec)


@functools.cache
def _ndtri(p, bits):
    if abs(p - 0.5) < 0.4:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    target = mp.log(min(p, 1 - p))
    x, step = -mp.sqrt(-2 * target), 1
    while step * step > mp.eps / 16:
        reached = log_ndtr(x)
        step = (reached - target) * mp.exp(reached + x * x / 2) * mp.sqrt(2 * mp.pi)
        x -= step
    return x if p < 0.5 else -x


def logit(p):
    return 2 * mp.atanh(2 * p - 1) if p > 0.25 else mp.log(p / (1 - p))


def softplus(x):
    return max(x, 0) + mp.log1p(exp(-abs(x)))


def log1mexp(x):
    """`log(1 - exp(x))`"""
    return mp.log1p(-exp(x)) if x < -1 else mp.log(-mp.expm1(x))


def _guarded(function):
    """Terms as large as the largest argument, or as the inverse of the smallest, may cancel."""

    def guarded(*args, **options):
        with mp.extraprec(30 + max(abs(int(mp.mag(x or 1))) for x in args)):
            return function(*args, **options)

    return guarded


def lgamma(x):
    return mp.loggamma(x).real


@_guarded
def betaln(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


@_guarded
def kl_div(p, q):
    with mp.extraprec(mp.mp.prec):
        return p * mp.log(p / q) - p + q


@_guarded
def log_gamma_density(a, x):
    return (a - 1) * mp.log(x) - x - lgamma(a)


@_guarded
def log_beta_density(a, b, x):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - (lgamma(a) + lgamma(b) - lgamma(a + b))


@_guarded
def log_binomial(k, n, p):
    return log_beta_density(k + 1, n - k + 1, p) - mp.log1p(n)


@_guarded
def log_t_density(x, df):
    peak = lgamma((df + 1) / 2) - lgamma(df / 2) - mp.log(df * mp.pi) / 2
    return peak - (df + 1) / 2 * mp.log1p(x * x / df)


@_guarded
def log_gamma_tail(a, x, upper):
    kernel, by_fraction = a * mp.log(x) - x - lgamma(a), x > max(a, 100)
    if by_fraction:
        tail = kernel - mp.log(_fraction(x - a + 1, lambda n: (n * (a - n), x - a + 2 * n + 1)))
        return tail if upper else log1mexp(tail)
    with mp.extraprec(int(1.5 * x) if x > a else 0):
        series = mp.mp.hypsum(1, 1, ("Z", "R"), [1, a + 1], x, maxterms=10**6)
        tail = a * mp.log(x) - x - lgamma(a + 1) + mp.log(series)
        return log1mexp(tail) if upper else tail


@_guarded
def log_beta_tail(a, b, x, upper):
    kernel, mirrored = log_beta_density(a, b, x) + mp.log(x * (1 - x)), (a + 1) * (1 - x) < (b + 1) * x
    a, b, x = (b, a, 1 - x) if mirrored else (a, b, x)

    def terms(n):
        k = n // 2
        return (-(a + k) * (a + b + k) if n % 2 else k * (b - k)) * x / ((a + n - 1) * (a + n)), 1

    tail = kernel - mp.log(a * _fraction(mp.mpf(1), terms))
    return tail if mirrored == upper else log1mexp(tail)


def poisson_entropy(mu):
    if mu > 1e4:
        series = [-mp.mpf(n) / d for n, d in ((1, 12), (1, 24), (19, 360), (9, 80), (863, 2520))]
        return mp.log(2 * mp.pi * mp.e * mu) / 2 + sum(c / mu**k for k, c in enumerate(series, 1))
    total, logarithm, log_mu = 0, -mu, mp.log(mu)
    for k in range(1, int(mu + 20 * mp.sqrt(mu)) + 50):
        total -= mp.exp(logarithm) * logarithm
        logarithm += log_mu - mp.log(k)
    return total
