"""The GPU back end: schedules that become PTX, the CUDA driver, and a simulator that stands in for it."""
