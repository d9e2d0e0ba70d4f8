"""`einsum`: products and sums named by subscripts, as a series of `dot_general`s."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tracejit.numpy.arguments import refuse_out
from tracejit.numpy.creation.matrices import diagonal
from tracejit.numpy.operands import permuted, shape_of, widened
from tracejit.numpy.products.matrix_products import as_preferred, matmul_operands
from tracejit.numpy.products.precision import precision_options
from tracejit.numpy.reducing.reductions import reduce
from tracejit.primitives.products import dot_general
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

Labels = list[Any]
"""A name for each axis. The axes that `...` stands for are ("...", n), counted from its end."""
Term = tuple[Array, Labels]
"""An operand or an intermediate result, with its labels."""
Multiply = Callable[[Array, Array, Any], Array]
"""(lhs, rhs, dimension numbers) -> their `lax.dot_general`."""


def _error(problem: str) -> ValueError:
    return located(ValueError, f"einsum: {problem}")


def _read_call(first: Any, rest: Sequence[Any]) -> tuple[Sequence[Any], list[Labels], Labels | None]:
    """The operands, their labels and the result's, from either way of calling."""
    if not isinstance(first, str):
        given = [first, *rest]
        output = list(given.pop()) if len(given) % 2 else None
        return given[::2], [list(labels) for labels in given[1::2]], output

    def labels_of(text: str) -> Labels:
        if not re.fullmatch(r"\w*(\.\.\.)?\w*", text):
            raise _error(f"expected letters and at most one '...' for each array, but got {first!r}.")
        return [... if label == "..." else label for label in re.findall(r"\.\.\.|\w", text)]

    inputs, arrow, result = "".join(first.split()).partition("->")
    return rest, [labels_of(text) for text in inputs.split(",")], labels_of(result) if arrow else None


def _expanded(labels: Labels, count: int) -> Labels:
    hidden = [("...", n) for n in reversed(range(count))]
    return [name for label in labels for name in (hidden if label is ... else [label])]


def _terms(arrays: Sequence[Array], inputs: list[Labels], output: Labels | None) -> tuple[list[Term], Labels]:
    if len(arrays) != len(inputs):
        raise _error(f"the subscripts name {len(inputs)} operands, but got {len(arrays)}.")
    hidden = [max(x.ndim - len(labels) + 1, 0) if ... in labels else 0 for x, labels in zip(arrays, inputs)]
    terms = [(x, _expanded(labels, count)) for x, labels, count in zip(arrays, inputs, hidden)]
    for number, (x, labels) in enumerate(terms):
        if len(labels) != x.ndim:
            raise _error(f"operand {number} is {x.type}, but has {len(labels)} subscripts.")
    uses = collections.Counter(label for labels in inputs for label in labels if label is not ...)
    if output is None:
        output = [..., *sorted(label for label, count in uses.items() if count == 1)]
    if len(set(output)) != len(output) or not all(label is ... or label in uses for label in output):
        raise _error(f"expected distinct result subscripts that the operands have, but got {output}.")
    return terms, _expanded(output, max(hidden))


def _sizes(terms: list[Term]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        own: dict[Hashable, int] = {}
        for label, size in zip(labels, x.shape):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (known != size and 1 not in (known, size)):
                raise _error(f"subscript {label!r} has the sizes {known} and {size}. They must be equal.")
            sizes[label] = size if known == 1 else known
    return sizes


def _simplified(term: Term, sizes: dict[Hashable, int]) -> Term:
    """Drop the axes of size 1 that broadcast, and take the diagonal of repeated subscripts."""
    x, labels = term
    labels = [label for label, size in zip(labels, x.shape) if size == sizes[label]]
    x = reshaped(x, [sizes[label] for label in labels])
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = diagonal(x, 0, first, second)
            labels = [name for n, name in enumerate(labels) if n not in (first, second)] + [label]
    return x, labels


def _summed(term: Term, needed: set[Hashable]) -> Term:
    x, labels = term
    axes = tuple(n for n, label in enumerate(labels) if label not in needed)
    return reduce("einsum", "add", x, axes), [label for label in labels if label in needed]


def _contracted(
    first: Term, second: Term, needed: set[Hashable], options: dict[str, Any], multiply: Multiply | None
) -> Term:
    """The product of two terms, summed over the labels that are not `needed`."""
    (x, left), (y, right) = _summed(first, needed | {*second[1]}), _summed(second, needed | {*first[1]})
    batch = [label for label in left if label in right and label in needed]
    summed = [label for label in left if label in right and label not in needed]
    labels = batch + [label for label in left + right if label not in batch and label not in summed]

    def axes(names: Labels) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return tuple(map(left.index, names)), tuple(map(right.index, names))

    if multiply:
        return multiply(x, y, (axes(summed), axes(batch))), labels
    if summed:
        return dot_general(x, y, contract=axes(summed), batch=axes(batch), **options), labels
    return _aligned((x, left), labels) * _aligned((y, right), labels), labels


def _aligned(term: Term, labels: Labels) -> Array:
    """The array with its axes in the order of `labels`, and size 1 for those that it lacks."""
    x, own = term
    ordered = permuted(x, [own.index(label) for label in labels if label in own])
    return reshaped(ordered, [x.shape[own.index(label)] if label in own else 1 for label in labels])


def _contract_path(terms: list[Term], output: Labels, optimize: Any) -> tuple[Any, Any]:
    """opt_einsum's path and report. Letters stay, so that the report has the user's own."""
    import opt_einsum

    groups = [*(labels for _, labels in terms), output]
    used = dict.fromkeys(label for labels in groups for label in labels)
    spare = (symbol for symbol in map(opt_einsum.get_symbol, itertools.count()) if symbol not in used)
    symbols = {label: label if isinstance(label, str) and label.isalpha() else next(spare) for label in used}
    *inputs, result = ("".join(symbols[label] for label in labels) for labels in groups)
    shapes = [x.shape for x, _ in terms]
    return opt_einsum.contract_path(f"{','.join(inputs)}->{result}", *shapes, shapes=True, optimize=optimize)


def _path(terms: list[Term], output: Labels, optimize: Any) -> Sequence[Sequence[int]]:
    """Which terms to multiply in each step. They leave the list, and their product joins its end."""
    if len(terms) < 3 or optimize is False:
        return [range(len(terms))]
    if isinstance(optimize, list | tuple):
        optimize = [step for step in optimize if step != "einsum_path"]
    try:
        return _contract_path(terms, output, optimize)[0]
    except (KeyError, IndexError):
        raise _error(
            f"expected 'auto', 'greedy', 'optimal', a bool or a path as optimize, but got {optimize!r}."
        ) from None


def _has_partial_results(terms: list[Term], output: Labels) -> bool:
    """Whether there is an intermediate result. In float16 it could overflow where the final one does not."""
    if len(terms) != 2:
        return len(terms) > 2
    return not {*terms[0][1]} ^ {*terms[1][1]} <= {*output}


@takes_callbacks("_dot_general")
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: Any = None,
    _dot_general: Callable[..., Array] | None = None,
) -> Array:
    """Multiply arrays and sum over the subscripts that the result lacks, as in `einsum("ij,jk->ik", a, b)`.

    Three or more operands are multiplied in the order that opt_einsum finds cheapest. `_dot_general`
    makes each multiplication in place of `lax.dot_general`, as a library that quantizes them may want.
    """
    refuse_out("einsum", out)
    given, inputs, wanted = _read_call(subscripts, operands)
    if not given:
        raise _error("expected at least one operand, but got none.")
    terms, output = _terms(matmul_operands("einsum", given, preferred_element_type), inputs, wanted)
    options = precision_options("einsum", precision, terms[0][0])
    sizes = _sizes(terms)
    terms = [_simplified(term, sizes) for term in terms]
    if terms[0][0].dtype == dtypes.FLOAT16 and not _dot_general and _has_partial_results(terms, output):
        preferred_element_type = dtypes.FLOAT16 if preferred_element_type is None else preferred_element_type
        terms = [(widened(x), labels) for x, labels in terms]
    multiply = None
    if _dot_general is not None:
        wanted_dtype = terms[0][0].dtype if preferred_element_type is None else preferred_element_type
        multiply = lambda *args: _dot_general(*args, precision, preferred_element_type=wanted_dtype)
    for step in _path(terms, output, optimize):
        product, *others = [terms[n] for n in step]
        terms = [term for n, term in enumerate(terms) if n not in step]
        while others:
            factor = others.pop(0)
            product = _contracted(
                product,
                factor,
                {*output, *(label for t in terms + others for label in t[1])},
                options,
                multiply,
            )
        terms.append(product)
    if len(terms) != 1:
        raise _error(f"the path {optimize} leaves {len(terms)} operands unmultiplied.")
    return as_preferred(_aligned(_summed(terms[0], {*output}), output), preferred_element_type)


def einsum_path(subscripts: Any, /, *operands: Any, optimize: Any = "auto") -> tuple[list[Any], Any]:
    """The order in which `einsum` would multiply, to pass as its `optimize`, and a printable cost report."""
    given, inputs, wanted = _read_call(subscripts, operands)
    if not given:
        raise _error("expected at least one operand, but got none.")
    placeholders = [full(0, shape_of(x), dtypes.BOOL) for x in given]
    terms, output = _terms(placeholders, inputs, wanted)
    sizes = _sizes(terms)
    terms = [_simplified(term, sizes) for term in terms]
    path = [tuple(step) for step in _path(terms, output, optimize)]
    return path, _contract_path(terms, output, path)[1]
