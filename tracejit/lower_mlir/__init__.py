"""Writing MLIR: the builder, the emitters that both targets share, the toolchain, and the CPU's back end."""
