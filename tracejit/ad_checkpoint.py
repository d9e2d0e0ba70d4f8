"""Naming values for the policies of `checkpoint`, and listing those that are kept."""

from tracejit.api.autodiff.checkpoint import checkpoint, checkpoint_name, remat
from tracejit.api.autodiff.residuals import print_saved_residuals, saved_residuals
from tracejit.trace.boundary import publish

__all__ = ["checkpoint", "checkpoint_name", "print_saved_residuals", "remat", "saved_residuals"]

publish(globals())
