"""Rewrites that keep a Program's values and make it cheaper."""
