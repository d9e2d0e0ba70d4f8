"""Checks of derivatives against finite differences."""

from tracejit.api.autodiff.differences import check_grads, check_jvp, check_vjp
from tracejit.trace.boundary import publish

__all__ = ["check_grads", "check_jvp", "check_vjp"]

publish(globals())
