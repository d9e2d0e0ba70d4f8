"""The `sort` and `top_positions` primitives, which indexing, sorting and statistics all use."""
