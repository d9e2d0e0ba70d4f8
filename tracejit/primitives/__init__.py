"""The primitives, one file to a family. Each has a type rule, a NumPy reference and its transform rules."""
