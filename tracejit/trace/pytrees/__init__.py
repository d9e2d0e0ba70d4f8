"""Pytrees, and the static values in them."""
