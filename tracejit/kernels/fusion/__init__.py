"""Choosing which equations share a kernel, and which values are stored."""
