"""The samplers whose distributions are tested eagerly draw the same numbers when compiled."""

import numpy as np

from tracejit import jit, random

PARAMETERS = {
    **dict.fromkeys(["cauchy", "exponential", "gumbel", "laplace", "logistic", "rademacher"], ()),
    "chisquare": (3.0,),
    "dirichlet": (np.array([1.0, 2.0, 0.5], np.float32),),
    "geometric": (0.3,),
    "lognormal": (0.5,),
    "t": (4.0,),
    "truncated_normal": (-1.0, 2.0),
}


def test_compiled_draws_equal_eager_ones():
    def draws(data):
        key = random.wrap_key_data(data)
        return {name: getattr(random, name)(key, *given, shape=(101,)) for name, given in PARAMETERS.items()}

    data = random.key_data(random.key(5))
    eager, compiled = draws(data), jit(draws)(data)
    for name in PARAMETERS:
        np.testing.assert_allclose(compiled[name], eager[name], rtol=1e-4, atol=1e-6, err_msg=name)
