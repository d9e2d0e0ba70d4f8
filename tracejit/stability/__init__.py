"""The table of stability rules: formulas as people write them, and what is computed instead.

A rule changes no NaN that the mathematics demands, makes no new one, and keeps the sign of an exact zero.
"""

from tracejit.primitives.elementwise import add, div, log, log1p, mul, sub
from tracejit.primitives.higher_order.calls import custom_jvp
from tracejit.primitives.products import dot_general
from tracejit.stability import entropies, matrices, norms, pointwise, sums
from tracejit.transforms.stabilize.matching import Rule

RULES = (
    Rule("log(1 - sigmoid(x))", (log, log1p), pointwise.log_of_one_minus_sigmoid),
    Rule("log(1 + exp(x))", (log, log1p), pointwise.log_of_one_plus_exp),
    Rule("log(1 - exp(x))", (log, log1p), pointwise.log_of_one_minus_exp),
    Rule("log(exp(x) - 1)", (log,), pointwise.log_of_exp_minus_one),
    Rule("log(erfc(x))", (log, log1p), pointwise.log_of_erfc),
    Rule("log(sigmoid(x))", (log,), pointwise.log_of_sigmoid),
    Rule("log(exp(a) + exp(b))", (log,), sums.log_of_added_exps),
    Rule("log(softmax(x))", (log,), sums.log_of_softmax),
    Rule("log(sum(exp(x)))", (log,), sums.log_of_summed_exp),
    Rule("log(mean(exp(x)))", (log,), sums.log_of_mean_exp),
    Rule("log(det(A))", (log,), matrices.log_of_determinant),
    Rule("log(1 + x)", (log,), pointwise.log_of_one_plus),
    Rule("log(exp(x))", (log,), pointwise.log_of_exp),
    Rule("exp(x) / (1 + exp(x))", (div,), pointwise.exp_over_one_plus_exp),
    Rule("1 / (1 + exp(-x))", (div,), pointwise.over_one_plus_exp),
    Rule("exp(x) / sum(exp(x))", (div,), sums.exp_over_summed_exp),
    Rule("exp(x) - 1", (add, sub), pointwise.exp_minus_one),
    Rule("1 - sigmoid(x)", (add, sub), pointwise.one_minus_sigmoid),
    Rule("1 - erf(x)", (add, sub), pointwise.one_minus_erf),
    Rule("(1 + x) - 1", (add, sub), pointwise.one_plus_less_one),
    Rule("norm(x) ** 2", (mul,), norms.square_of_norm),
    Rule("entr(softmax(x))", (custom_jvp,), entropies.entropy_of_exponential),
    Rule("inv(A) @ b", (dot_general,), matrices.product_with_inverse),
)
"""A formula comes before the formulas that it contains."""
