"""Functions of sampled signals: differences, integrals, interpolation, convolution and windows."""
