"""Running a Program under `debug_mode`, `debug_nans` and `debug_infs`."""
