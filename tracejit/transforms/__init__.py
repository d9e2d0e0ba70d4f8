"""The transforms. Each is a function from Program to Program, cached on the Program alone."""
