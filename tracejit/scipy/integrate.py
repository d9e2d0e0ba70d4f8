"""Integrals of sampled functions."""

from tracejit.numpy import trapezoid

__all__ = ["trapezoid"]
