"""Calling Python from transformed code."""
