"""Compiling and running a Program on a back end: the CPU, a GPU or several ranks."""
