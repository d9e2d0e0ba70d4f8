"""This process and its machine: limits, files, forks and exits."""
