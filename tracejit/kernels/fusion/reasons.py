"""Why an operation was not fused into one that uses its result, in the words that `explain` shows."""

import enum


class Reason(enum.StrEnum):
    # The consumer reads only memory.
    STEP_OPERAND = "a loop, a branch, a call or a hand-written kernel takes its operands from memory"
    MATMUL_OPERAND = "a tiled matrix multiplication reads its operands from memory"
    VECTOR_OPERAND = "a matrix-vector multiplication would compute it again for each row"
    INDICES = "indices are computed in place only if they are cheap"
    UPDATED = "an update is made in memory"

    # The producer needs a kernel, or is better off with one.
    OWN_LOOPS = "a scatter or a cumulative operation has loops of its own"
    REPEATED_SUM = "two loops would each compute this sum, and the copies could round differently"
    SHARED_MATRIX = "two products with vectors share a kernel, so that their large matrix is read once"
    MASK = "a large mask is stored early, which frees the numbers that it compares"
    READ_BEFORE_UPDATE = "it is read ahead of an update of its array, so that the update can be in place"
    DEEP_INDEX = "the index arithmetic of the views and gathers in between would be too deep"
    MANY_PARTS = "a concatenation of many parts would have to test each position against them all"
    SLIDING_WINDOWS = "sliding windows would compute each element several times"
    MANY_COPIES = "its code would be repeated too many times"
    RECOMPUTED = (
        "its elements are needed several times, and computing them again costs more than storing them"
    )
    STORED_ANYWAY = "it is stored in any case, as a result or for another use"

    # The consumer's kernel cannot take it.
    FULL = "the consumer's kernel has reached its size limit"
    EPILOGUE = "a matrix multiplication fuses only into a kernel that is otherwise element-wise"
    NO_REDUCTIONS = (
        "a kernel with a matrix multiplication, a scatter or a cumulative operation takes no reduction"
    )
    LEADING_AXES = "a long reduction over the leading axes is faster as a pass that reads memory in order"
    SERIAL = "inside the consumer's loops, a large reduction could not be shared among threads"
    SHORT_ROWS = "after a reduction of short rows, the rest of the kernel would not be vectorized"
