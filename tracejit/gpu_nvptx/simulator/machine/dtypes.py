"""PTX's types, as NumPy dtypes."""

import numpy as np

BOOL = np.dtype(bool)
UNSIGNED: dict[int, np.dtype] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
SIGNED: dict[int, np.dtype] = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
U8, U16, U32, U64 = UNSIGNED.values()
F32, F64 = np.dtype("f4"), np.dtype("f8")

DTYPES: dict[str, np.dtype] = {
    "pred": BOOL,
    "f32": F32,
    "f64": F64,
    **{f"{kind}{8 * size}": dtype for kind in "bu" for size, dtype in UNSIGNED.items()},
    **{f"s{8 * size}": dtype for size, dtype in SIGNED.items()},
    **dict.fromkeys(["f16", "bf16"], U16),
    **dict.fromkeys(["f16x2", "bf16x2", "s16x2", "u16x2", "tf32"], U32),
}
"""How a value of each type is passed to a Computation. Narrow floats and pairs are passed as bits."""


def storage(dtype: np.dtype) -> np.dtype:
    """The dtype in which a register holds a value of this type."""
    return dtype if dtype == BOOL else UNSIGNED[dtype.itemsize]
