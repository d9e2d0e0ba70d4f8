"""The rows for `scipy.special`. Each name starts with the function's own."""

from math import inf, log, nan, pi, sqrt

import mpmath as mp
import numpy as np

from tests.accuracy import special_references as exact
from tests.accuracy.points import POSITIVE, REAL, UNIT, Domain
from tests.accuracy.sweep import Row
from tracejit.scipy import special

GAMMA = Domain(-1e3, marks=(0, 1, 2, 1.4616321449683622, -1, -0.5, -7, 10))
SHAPE = Domain(0, marks=(1, 2, 10))
ORDER = Domain(0, 400, whole=True)
BY_LOGARITHM = 1024
"""Units of error in a float64 that is the exponential of a logarithm, which may be as large as 745."""
EULER = float(np.euler_gamma)


def not_whole(*point):
    return point[-1] > 0 or point[-1] % 1


def is_quick(a, x):
    """mpmath needs about `sqrt(a)` terms near the mean."""
    return a < 1e4 or abs(x - a) > 0.1 * a


def is_quick_beta(a, b, x):
    return min(a, b) < 1e4 or abs(a * (1 - x) - b * x) > 0.1 * min(a, b)


def order_by_size(*point):
    """A float64 derivative has terms in powers of the arguments, and is checked where those are in range."""
    least, most = min(abs(x) or 1 for x in point), max(map(abs, point))
    return 2 if least > 1e-100 and most < 1e100 else int(least > 1e-300)


def unless_underflowed(reference, order_at, least):
    """The slope of an exponential is its value times a factor, and is lost with the value."""

    def order(*point):
        with mp.workprec(200):
            return order_at(*point) if abs(reference(*map(mp.mpf, point))) > least else 0

    return order


def row(name, reference, *args, **options):
    return Row(f"special.{name}", getattr(special, name), reference, *args, **options)


def bessel(order, scaled):
    return lambda x: mp.besseli(order, x) * (mp.exp(-abs(x)) if scaled else 1)


INCOMPLETE = {"order_at": order_by_size, "double_ulps": BY_LOGARITHM, "count": 8}
ROWS = [
    row("erf", lambda x: mp.erf(max(min(x, 50), -50)), limits={inf: (1, 0, 0), -inf: (-1, 0, 0)}),
    row("erfc", lambda x: mp.erfc(max(min(x, 50), -50)), limits={inf: (0, 0, 0), -inf: (2, 0, 0)}),
    row("erfinv", mp.erfinv, (Domain(-1, 1),), {1: (inf, inf, inf), -1: (-inf, inf, -inf)}, count=4),
    row("expit", lambda x: 1 / (1 + exact.exp(-x)), limits={inf: (1, 0, 0), -inf: (0, 0, 0)}),
    row(
        "erfcx",
        exact.erfcx,
        (Domain(-30),),
        limits={inf: (0, 0, 0), -inf: (inf, -inf, inf)},
        points=(2.4, 2.6, 19, 21),
        double_ulps=64,
    ),
    row("ndtr", exact.ndtr, limits={inf: (1, 0, 0), -inf: (0, 0, 0)}),
    row(
        "log_ndtr",
        exact.log_ndtr,
        limits={inf: (0, 0, 0), -inf: (-inf, inf, -1)},
        points=(-3.5, -3.6, -19),
        double_ulps=64,
    ),
    row(
        "ndtri",
        exact.ndtri,
        (UNIT,),
        {0: (-inf, inf, -inf), 1: (inf, inf, inf), 0.5: (0, sqrt(2 * pi), 0)},
        count=4,
        double_ulps=BY_LOGARITHM,
    ),
    row("logit", exact.logit, (UNIT,), {0: (-inf, inf, -inf), 1: (inf, inf, inf), 0.5: (0, 4, 0)}),
    row(
        "entr",
        lambda x: -x * mp.log(x),
        (POSITIVE,),
        {0: (0, inf, -inf), inf: (-inf, -inf, 0), -1: (-inf, 0, 0)},
    ),
    row(
        "xlogy",
        lambda x, y: x * mp.log(y),
        (REAL, POSITIVE),
        {
            (0, 0): (0, -inf, 0, 0, None, 0),
            (0, 2): (0, log(2), 0, 0, 0.5, 0),
            (2, 0): (-inf, -inf, inf, 0, inf, -inf),
            (0, inf): (0, inf, 0, 0, 0, 0),
            (2, inf): (inf, inf, 0, 0, 0, 0),
        },
    ),
    row(
        "xlog1py",
        lambda x, y: x * mp.log1p(y),
        (REAL, Domain(-1)),
        {
            (0, -1): (0, -inf, 0, 0, None, 0),
            (2, -1): (-inf, -inf, inf, 0, inf, -inf),
            (0, 0): (0, 0, 0, 0, 1, 0),
        },
    ),
    row(
        "rel_entr",
        lambda p, q: p * mp.log(p / q),
        (POSITIVE, POSITIVE),
        {
            (0, 2): (0, -inf, 0, inf, -0.5, 0),
            (2, 0): (inf, inf, -inf, 0.5, -inf, inf),
            (0, 0): (0, inf, 0),
            (-1, 1): (inf, 0, 0, 0, 0, 0),
            (2, inf): (-inf, -inf, 0),
            (inf, 2): (inf, inf, -inf),
        },
    ),
    row(
        "kl_div",
        exact.kl_div,
        (POSITIVE, POSITIVE),
        {
            (0, 2): (2, -inf, 1, inf, -0.5, 0),
            (2, 0): (inf, inf, -inf, 0.5, -inf, inf),
            (0, 0): (0, inf, 1),
            (2, 2): (0, 0, 0, 0.5, -0.5, 0.5),
            (2, inf): (inf, -inf, 1),
            (inf, 2): (inf, inf, -inf),
        },
    ),
    row("i0", bessel(0, False), (Domain(-1e3, 1e3),), {0: (1, 0, 0.5), inf: (inf, inf, inf)}),
    row(
        "i1",
        bessel(1, False),
        (Domain(-1e3, 1e3),),
        {0: (0, 0.5, 0), inf: (inf, inf, inf), -inf: (-inf, inf, -inf)},
    ),
    row(
        "i0e",
        bessel(0, True),
        limits={0: (1,), inf: (0, 0, 0), -inf: (0, 0, 0)},
        points=(19, 21),
        double_ulps=512,
    ),
    row(
        "i1e",
        bessel(1, True),
        limits={0: (0, 0.5), inf: (0, 0, 0), -inf: (0, 0, 0)},
        points=(19, 21),
        double_ulps=512,
    ),
    row(
        "gammaln",
        exact.lgamma,
        (GAMMA,),
        {0: (inf, -inf, inf), inf: (inf, inf, 0), 1: (0, -EULER), -2: (inf, nan, inf)},
        where=not_whole,
    ),
    row(
        "digamma",
        mp.digamma,
        (GAMMA,),
        {0: (-inf, inf, -inf), inf: (inf, 0, 0), -2: (nan, inf)},
        where=not_whole,
    ),
    row(
        "gamma",
        lambda x: mp.gamma(min(x, 1e3 + x / 1e300)),
        (Domain(-1e3, 1e3, GAMMA.marks),),
        {0: (inf, -inf, inf), inf: (inf, inf)},
        where=not_whole,
    ),
    Row(
        "special.polygamma",
        lambda n, x: special.polygamma(n.astype(int), x),
        lambda n, x: mp.psi(int(n), x),
        (ORDER, Domain(-50, marks=(0, -1, -0.5, 1))),
        {(1, inf): (0, 0, 0), (1, 0): (inf, -inf, inf)},
        where=not_whole,
        count=4,
    ),
    Row(
        "special.multigammaln",
        lambda a: special.multigammaln(a, 3),
        lambda a: sum(mp.loggamma(a - k / 2) for k in range(3)) + 1.5 * mp.log(mp.pi),
        (Domain(1),),
        {inf: (inf, inf, 0)},
    ),
    row(
        "betaln",
        exact.betaln,
        (SHAPE, SHAPE),
        {(inf, 2): (-inf, 0, -inf), (0, 2): (inf,)},
        ((-2.5, 1e-3), (-2.5, 30), (-0.3, -4.1)),
        order_at=order_by_size,
        double_ulps=512,
        count=8,
    ),
    row(
        "beta",
        lambda a, b: exact.exp(exact.betaln(a, b)),
        (SHAPE, SHAPE),
        {(inf, 2): (0, 0, 0)},
        order_at=lambda a, b: min(order_by_size(a, b), 1 + (min(a, b) > 0.01)),
        double_ulps=BY_LOGARITHM,
        count=8,
    ),
    row(
        "gammainc",
        lambda a, x: exact.exp(exact.log_gamma_tail(a, x, upper=False)),
        (SHAPE, SHAPE),
        where=is_quick,
        **INCOMPLETE,
    ),
    row(
        "gammaincc",
        lambda a, x: exact.exp(exact.log_gamma_tail(a, x, upper=True)),
        (SHAPE, SHAPE),
        where=is_quick,
        **INCOMPLETE,
    ),
    row(
        "betainc",
        lambda a, b, x: exact.exp(exact.log_beta_tail(a, b, x, upper=False)),
        (SHAPE, SHAPE, UNIT),
        where=is_quick_beta,
        **INCOMPLETE,
    ),
]
