"""Machine code: making it from LLVM IR, loading it, and the runtime's own code that it calls."""
