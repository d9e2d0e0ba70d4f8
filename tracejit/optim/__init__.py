"""Optimizers and learning-rate schedules, with Optax's signatures."""

from tracejit.optim.optimizers import adam, adamw, sgd
from tracejit.optim.schedules import cosine_decay_schedule, warmup_cosine_decay_schedule
from tracejit.optim.transformations import GradientTransformation, apply_updates, chain, clip_by_global_norm
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "GradientTransformation",
    "adam",
    "adamw",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "cosine_decay_schedule",
    "sgd",
    "warmup_cosine_decay_schedule",
]

_publish(globals())
