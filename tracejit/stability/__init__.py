"""The table of stability rules: formulas as people write them, and what is computed instead.

A rule changes no NaN that the mathematics demands, makes no new one, and keeps the sign of an exact zero.
"""

from tracejit.primitives.elementwise import add, div, log, log1p, mul, sub
from tracejit.primitives.higher_order.calls import custom_jvp
from tracejit.primitives.products import dot_general
from tracejit.stability import matrices, pointwise, singularities, sums
from tracejit.transforms.stabilize.matching import StabilityRule, register_rules

RULES = (
    StabilityRule("log(1 - sigmoid(x))", (log, log1p), pointwise.log_of_one_minus_sigmoid),
    StabilityRule("log(1 + exp(x))", (log, log1p), pointwise.log_of_one_plus_exp),
    StabilityRule("log(1 - exp(x))", (log, log1p), pointwise.log_of_one_minus_exp),
    StabilityRule("log(exp(x) - 1)", (log,), pointwise.log_of_exp_minus_one),
    StabilityRule("log(erfc(x))", (log, log1p), pointwise.log_of_erfc),
    StabilityRule("log(sigmoid(x))", (log,), pointwise.log_of_sigmoid),
    StabilityRule("log(exp(a) + exp(b))", (log,), sums.log_of_added_exps),
    StabilityRule("log(softmax(x))", (log,), sums.log_of_softmax),
    StabilityRule("log(sum(exp(x)))", (log,), sums.log_of_summed_exp),
    StabilityRule("log(mean(exp(x)))", (log,), sums.log_of_mean_exp),
    StabilityRule("log(det(A))", (log,), matrices.log_of_determinant),
    StabilityRule("log(1 + x)", (log,), pointwise.log_of_one_plus),
    StabilityRule("log(exp(x))", (log,), pointwise.log_of_exp),
    StabilityRule("exp(x) / (1 + exp(x))", (div,), pointwise.exp_over_one_plus_exp),
    StabilityRule("1 / (1 + exp(-x))", (div,), pointwise.over_one_plus_exp),
    StabilityRule("exp(x) / sum(exp(x))", (div,), sums.exp_over_summed_exp),
    StabilityRule("exp(x) - 1", (add, sub), pointwise.exp_minus_one),
    StabilityRule("1 - sigmoid(x)", (add, sub), pointwise.one_minus_sigmoid),
    StabilityRule("1 - erf(x)", (add, sub), pointwise.one_minus_erf),
    StabilityRule("(1 + x) - 1", (add, sub), pointwise.one_plus_minus_one),
    StabilityRule("norm(x) ** 2", (mul,), singularities.square_of_norm),
    StabilityRule("entr(softmax(x))", (custom_jvp,), singularities.entropy_of_exponential),
    StabilityRule("inv(A) @ b", (dot_general,), matrices.product_with_inverse),
)
"""A formula comes before the formulas that it contains."""

register_rules(RULES)
