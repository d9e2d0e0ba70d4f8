"""`save_c`: a function as an object file and a header, for a C program with no Python."""
