"""Layers and losses as pure functions, with PyTorch's signatures, layouts and defaults."""

__all__: list[str] = []
