"""Choosing which equations share a kernel, and which values are stored.

`driver` walks a Program backward, and opens a `FusionGroup` for each kernel. It asks `heuristics`, which only
read, what to do with each equation. `inlining` follows which elements each group needs, `stored` knows which
values have buffers, and `analysis` has what was found out about the Program beforehand.
"""
