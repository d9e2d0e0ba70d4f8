"""Reading PTX: its syntax, and the operands of its instructions."""
