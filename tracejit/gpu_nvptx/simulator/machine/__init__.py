"""The simulated machine: its types, its memory, the state of its threads, and their faults."""
