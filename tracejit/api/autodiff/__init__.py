"""`grad` and its relatives, and custom derivative rules."""
