"""How the primitives of linear algebra run: eagerly, unrolled, through LAPACK, or as loops on a GPU."""
