"""Matrix, vector and tensor products."""
