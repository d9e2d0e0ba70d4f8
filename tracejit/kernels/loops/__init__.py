"""Analyses and rewrites of a kernel's loops, which every target's schedules use."""
