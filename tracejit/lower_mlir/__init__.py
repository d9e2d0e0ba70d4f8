"""The compiler's back end: Program -> fused kernels -> buffer plan -> MLIR -> LLVM -> machine code."""
