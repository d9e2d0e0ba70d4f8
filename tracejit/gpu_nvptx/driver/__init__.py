"""Running compiled code on a GPU: the driver's interface, memory and launches."""
