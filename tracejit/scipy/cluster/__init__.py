"""Assigning points to clusters."""

from tracejit.scipy.cluster import vq

__all__ = ["vq"]
