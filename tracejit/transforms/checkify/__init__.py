"""Functionalized errors: a Program that returns its first failure as a value, and raises nothing."""
