"""Saving a pytree of arrays as a safetensors file, and loading it."""
