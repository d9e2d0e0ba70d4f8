"""Rewrites of a Program into the form that fusion takes."""
