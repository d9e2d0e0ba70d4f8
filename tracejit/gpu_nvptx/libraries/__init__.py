"""cuBLAS, cuSOLVER and cuFFT, through the bindings of nvmath-python."""
