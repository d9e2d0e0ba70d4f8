"""Connectionist temporal classification: the likelihood of a label sequence over all its alignments.

An alignment walks through the states blank, label 0, blank, label 1, ..., blank. At each frame it
stays, moves on by one, or skips a blank that lies between two different labels.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from tracejit.control_flow import scan
from tracejit.nn.functional.losses.reducing import reduced_loss
from tracejit.nn.functional.validation import (
    float_operands,
    indices,
    require,
    require_classes,
    require_layout,
)
from tracejit.numpy.arguments import static_int
from tracejit.numpy.elementwise.arithmetic import maximum
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import take, take_along_axis
from tracejit.numpy.operands import ArrayLike, broadcasted, cast_like
from tracejit.primitives.elementwise import exp, log, stop_gradient
from tracejit.primitives.reductions import delayed
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.observation import tell
from tracejit.trace.tracing.tracer import full, is_tracer
from tracejit.tree_util import tree_leaves

_NAME = "ctc_loss"


def _log_sum(*terms: Array) -> Array:
    """`log(sum(exp(terms)))`. Where every term is -inf, its derivatives are 0."""
    peak = stop_gradient(functools.reduce(maximum, terms))
    impossible = peak == -math.inf
    shift = where(impossible, 0, peak)
    total = functools.reduce(operator.add, [exp(term - shift) for term in terms])
    return log(where(impossible, 1, total)) + peak


def _lengths(role: str, given: Any, batch: int, most: int) -> Array:
    lengths = indices(_NAME, role, given)
    require_layout(_NAME, role, lengths, lengths.size == batch, f"({batch},), one for each sequence")
    message = f"{_NAME}: expected {role} from 0 to {most}, but got {{}}."
    require((lengths >= 0) & (lengths <= most), lengths, message)
    return reshaped(lengths, (batch,))


def _padded(targets: Array, target_lengths: Any, batch: int, frames: int) -> tuple[Array, Array]:
    """The targets as a row for each sequence, and their lengths."""
    fits = targets.ndim == 1 or (targets.ndim == 2 and targets.shape[0] == batch)
    require_layout(_NAME, "targets", targets, fits, f"({batch}, S) or (sum(target_lengths),)")
    lengths = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    # A target longer than the frames has no alignment, so there is no need to hold all of it.
    width = min(targets.shape[-1], frames)
    if not any(map(is_tracer, tree_leaves(target_lengths))):
        tell("depend_on_values", target_lengths)
        width = min(width, int(np.max(np.asarray(target_lengths), initial=0)))
    if targets.ndim == 2:
        return targets[:, :width], lengths
    total = lengths.sum()
    message = f"{_NAME}: targets holds {targets.size} labels but target_lengths add up to {{}}."
    require(total == targets.size, total, message)
    return take(targets, (lengths.cumsum() - lengths)[:, None] + positions(width), mode="clip"), lengths


def _log_likelihood(log_probs: Array, labels: Array, frames: Array, lengths: Array, blank: int) -> Array:
    batch, width = labels.shape
    state = positions(2 * width + 1)
    classes = full(blank, (batch, state.size), labels.dtype).at[:, 1::2].set(labels)
    may_skip = classes != delayed(classes, 1, 2, blank, False)
    active = (positions(log_probs.shape[0])[:, None] < frames)[..., None]
    emitted = where(active, take_along_axis(log_probs, classes[None], 2, mode="clip"), 0)

    def advance(reached: Array, frame: tuple[Array, Array]) -> tuple[Array, None]:
        moved, skipped = (delayed(reached, 1, distance, -math.inf, False) for distance in (1, 2))
        arrived = _log_sum(reached, moved, where(may_skip, skipped, -math.inf))
        return where(frame[1], arrived + frame[0], reached), None

    start = broadcasted(_NAME, cast_like(where(state == 0, 0, -math.inf), log_probs), classes.shape)
    reached, _ = scan(advance, start, (emitted, active))
    ends = 2 * lengths[:, None] - positions(2)
    last = take_along_axis(reached, ends, 1, fill_value=-math.inf, wrap_negative_indices=False)
    return _log_sum(last[:, 0], last[:, 1])


def ctc_loss(
    log_probs: ArrayLike,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Array:
    """Minus the log-likelihood of each target, given log-probabilities of shape (T, N, C) or (T, C).

    `targets` has a padded row for each sequence, or all of them joined. The mean first divides each
    loss by its target's length. A target with no alignment has an infinite loss, or 0 with
    `zero_infinity`, and no gradient.

    The gradient by `log_probs` is the true one. PyTorch's adds `exp(log_probs)`, which cancels only
    when it goes on through `log_softmax`.
    """
    (given,), kind = float_operands(_NAME, log_probs)
    require_layout(_NAME, "log_probs", given, given.ndim in (2, 3), "(T, N, classes) or (T, classes)")
    x = given if given.ndim == 3 else given[:, None]
    (steps, batch, classes), blank = x.shape, static_int(_NAME, blank, "blank")
    if not 0 <= blank < classes:
        raise located(ValueError, f"{_NAME}: blank {blank} is out of bounds for {classes} classes.")
    labels = indices(_NAME, "targets", targets)
    labels = labels[None] if given.ndim == 2 and labels.ndim == 1 else labels
    labels, lengths = _padded(labels, target_lengths, batch, steps)
    frames = _lengths("input_lengths", input_lengths, batch, steps)
    padding = positions(labels.shape[1]) >= lengths[:, None]
    require_classes(_NAME, labels, classes, padding)
    losses = -_log_likelihood(x, where(padding, blank, labels), frames, lengths, blank)
    if zero_infinity:
        losses = where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / cast_like(maximum(lengths, 1), losses)
    return reduced_loss(_NAME, reshaped(losses, given.shape[1:-1]), reduction, kind)
