"""The kernel IR: steps, kernels, and the scalar and index expressions in them."""
