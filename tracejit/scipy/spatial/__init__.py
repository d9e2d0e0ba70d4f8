"""Geometry."""

from tracejit.scipy.spatial import transform

__all__ = ["transform"]
