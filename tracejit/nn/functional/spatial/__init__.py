"""Layers on the spatial axes of [batch, channels, *spatial] arrays."""
