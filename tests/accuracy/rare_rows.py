"""The rows for the less common functions of `scipy.special` and `scipy.stats`, for the full sweep."""

from math import inf, pi

import mpmath as mp

from tests.accuracy import special_references as exact
from tests.accuracy import special_rows, stats_rows
from tests.accuracy.points import UNIT, Domain
from tests.accuracy.special_rows import BY_LOGARITHM, order_by_size
from tests.accuracy.sweep import Row
from tracejit.scipy import special

MODERATE, SIZE = Domain(-50, 50), Domain(1e-3, 1e3, marks=(1,))
COUNT = Domain(-1, 1e4, marks=(0, 10), whole=True)


def row(name, reference, domains, part=None, **options):
    function, options = (
        getattr(special, name),
        {"count": 4, "order_at": order_by_size, "double_ulps": 64, **options},
    )
    if part is None:
        return Row(f"special.{name}", function, reference, domains, **options)
    return Row(f"special.{name}[{part}]", lambda x: function(x)[part], reference, domains, **options)


def dawson(x):
    return x * mp.hyp1f1(1, 1.5, -x * x)


def owen(h, a):
    end = mp.sign(a) * min(abs(a), 30 / abs(h))
    return (
        mp.exp(-h * h / 2)
        * end
        * mp.quad(
            lambda t: mp.exp(-((h * end * t) ** 2) / 2) / (1 + (end * t) ** 2),
            [0, 1],
            method="gauss-legendre",
        )
        / (2 * mp.pi)
    )


def box_cox(logarithm):
    return lambda x, power: mp.expm1(power * logarithm(x)) / power


def methods(name, references, domains, **options):
    for method, function in stats_rows.methods(name).items():
        logarithm = references[method.removeprefix("log")]
        plain = lambda *point, logarithm=logarithm: exact.exp(logarithm(*point))
        reference = logarithm if method.startswith("log") or method == "ppf" else plain
        own = (UNIT, *domains[1:]) if method == "ppf" else domains
        yield stats_rows.row(f"{name}.{method}", function, reference, own, count=4, **options)


def gumbel(sign):
    tails = [lambda x: -mp.exp(-sign * x), lambda x: exact.log1mexp(-mp.exp(-sign * x))][::sign]
    quantile = lambda p: -mp.log(-mp.log(p)) if sign > 0 else mp.log(-mp.log1p(-p))
    return {"pdf": lambda x: -sign * x - mp.exp(-sign * x), "cdf": tails[0], "sf": tails[1], "ppf": quantile}


def normal_mass(a, b):
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


def log_share(part, rest):
    return -mp.log1p(rest / part)


def gennorm_log_cdf(x, beta):
    tail = exact.exp(exact.log_gamma_tail(1 / beta, abs(x) ** beta, upper=True)) / 2
    return mp.log(tail) if x < 0 else mp.log1p(-tail)


LOGARITHMIC = {"double_ulps": BY_LOGARITHM}
ROWS = [
    row("zeta", mp.zeta, (Domain(1, 30), Domain(0.1, 100, marks=(1,))), **LOGARITHMIC),
    row("exp1", mp.e1, (Domain(0, 1e3, marks=(1,)),), limits={0: (inf, -inf), inf: (0, 0)}),
    row(
        "expi",
        mp.ei,
        (Domain(-1e3, 1e3, marks=(0, 0.3725074107813666, 44)),),
        limits={0: (-inf,), inf: (inf,)},
    ),
    row("expn", lambda n, x: mp.expint(int(n), x), (Domain(-1, 60, whole=True), Domain(0, 500, marks=(1,)))),
    row("sici", mp.si, (Domain(-1e9, 1e9, marks=(0, 3)),), 0, limits={0: (0, 1, 0), inf: (pi / 2, 0)}),
    row("sici", mp.ci, (Domain(0, 1e9, marks=(3,)),), 1, limits={0: (-inf, inf), inf: (0, 0)}),
    row(
        "spence",
        lambda x: mp.polylog(2, 1 - x).real,
        (Domain(1e-9, 1e9, marks=(0.5, 1, 2)),),
        limits={1: (0, -1, 0.5)},
        **LOGARITHMIC,
    ),
    row("dawsn", dawson, (Domain(marks=(0, 0.5)),), limits={0: (0, 1, 0), inf: (0, 0, 0)}, **LOGARITHMIC),
    row("fresnel", mp.fresnels, (Domain(-1e9, 1e9, marks=(0, 1.25)),), 0, limits={inf: (0.5,)}),
    row("fresnel", mp.fresnelc, (Domain(-1e9, 1e9, marks=(0, 1.25)),), 1, limits={-inf: (-0.5,)}),
    row("owens_t", owen, (Domain(-20, 20), Domain(-4, 4, marks=(0, 1))), limits={(0, inf): (0.25,)}, order=0),
    row("loggamma", mp.loggamma, (special_rows.SHAPE,)),
    row("gammasgn", lambda x: mp.sign(mp.gamma(x)), (MODERATE,), order=0, where=special_rows.not_whole),
    row("factorial", mp.factorial, (Domain(0, 160, marks=(1,)),)),
    row("comb", mp.binomial, (COUNT, COUNT), order=0, by=(0,), **LOGARITHMIC),
    row("poch", mp.rf, (Domain(1e-3, 1e9, marks=(1,)), Domain(0, 25, marks=(1, 18))), order=1, **LOGARITHMIC),
    row("boxcox", box_cox(mp.log), (SIZE, MODERATE), **LOGARITHMIC),
    row("boxcox1p", box_cox(mp.log1p), (Domain(-1, 1e3), Domain(-5, 5)), **LOGARITHMIC),
    row("hyp1f1", mp.hyp1f1, (Domain(-20, 20), Domain(0.1, 20), Domain(-1e4, 500)), order=0, **LOGARITHMIC),
    row(
        "hyp2f1",
        mp.hyp2f1,
        (Domain(-9, 9), Domain(-9, 9), Domain(0.1, 9), Domain(-1e4, 1)),
        where=lambda a, b, c, x: (
            x > -1 or min(abs(a), abs(b)) > 1e-3
        ),  # or it may give up, as the manual says
        order=0,
        **LOGARITHMIC,
    ),
    *methods("gumbel_r", gumbel(1), (Domain(-8, 1e4, marks=(0, 4.6)),)),
    *methods("gumbel_l", gumbel(-1), (Domain(-1e4, 8, marks=(0, -4.6)),)),
    *methods(
        "pareto",
        {
            "pdf": lambda x, b: mp.log(b) - (b + 1) * mp.log(x),
            "cdf": lambda x, b: exact.log1mexp(-b * mp.log(x)),
            "sf": lambda x, b: -b * mp.log(x),
            "ppf": lambda q, b: mp.exp(-mp.log1p(-q) / b),
        },
        (Domain(1, 1e30), Domain(0.1, 1e3, marks=(1,))),
        order_at=lambda x, b: 1 + (abs(x - 1) > 0.01),  # nearer the edge, a mixed derivative's terms cancel
    ),
    *methods(
        "truncnorm",
        {
            "pdf": lambda x, a, b: mp.log(mp.npdf(x) / normal_mass(a, b)),
            "cdf": lambda x, a, b: log_share(normal_mass(a, x), normal_mass(x, b)),
            "sf": lambda x, a, b: log_share(normal_mass(x, b), normal_mass(a, x)),
        },
        (MODERATE, Domain(-60, 40, marks=(-1, 5)), Domain(-40, 60, marks=(-5, 1))),
        where=lambda x, a, b: a + 1e-3 < x < b - 1e-3,
        points=((0.5, -1, 2), (40.25, 40, 41), (-7, -9, -6)),
        order=1,
    ),
    *methods(
        "gennorm",
        {"pdf": lambda x, beta: -mp.ln2 - mp.loggamma(1 + 1 / beta) - abs(x) ** beta, "cdf": gennorm_log_cdf},
        (MODERATE, Domain(0.1, 10, marks=(1, 2))),
        order=1,
    ),
    *methods(
        "vonmises",
        {"pdf": lambda x, kappa: kappa * mp.cos(x) - mp.log(2 * mp.pi * mp.besseli(0, kappa))},
        (MODERATE, Domain(1e-3, 1e6, marks=(1,))),
        order=1,
    ),
    *methods(
        "wrapcauchy",
        {"pdf": lambda x, c: mp.log((1 - c * c) / (2 * mp.pi * ((1 - c) ** 2 + 4 * c * mp.sin(x / 2) ** 2)))},
        (Domain(0, 6.25), UNIT),
        order=1,
    ),
    *methods(
        "geom",
        {"pmf": lambda k, p: (k - 1) * mp.log1p(-p) + mp.log(p)},
        (Domain(0, whole=True), UNIT),
        order=1,
    ),
    *methods(
        "nbinom",
        {"pmf": lambda k, n, p: mp.log(mp.rf(n, k) / mp.factorial(k)) + n * mp.log(p) + k * mp.log1p(-p)},
        (COUNT, SIZE, Domain(1e-9, 1, marks=(0.5,))),
        order=1,
    ),
    *methods(
        "betabinom",
        {"pmf": lambda k, n, a, b: mp.log(mp.binomial(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b))},
        (COUNT, COUNT, SIZE, SIZE),
        where=lambda k, n, a, b: k <= n,
        order=1,
    ),
]
