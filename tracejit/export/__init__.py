"""Saving compiled functions."""
