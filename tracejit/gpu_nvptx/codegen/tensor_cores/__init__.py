"""Matrix multiplication and attention on `mma.sync`, and the shared-memory layouts that feed it."""
