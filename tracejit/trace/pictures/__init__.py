"""Graphs as pictures, for Programs and kernels alike."""
