"""Naming values for the policies of `checkpoint`."""

from tracejit.api.autodiff.checkpoint import checkpoint, checkpoint_name, remat
from tracejit.trace.boundary import publish

__all__ = ["checkpoint", "checkpoint_name", "remat"]

publish(globals())
