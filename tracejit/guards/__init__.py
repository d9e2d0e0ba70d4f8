"""Keeping a cached trace fresh: a record of what the traced code read, and the checks that follow from it.

`hooks` reports the instructions that run, `bytecode` finds their operands, and `instructions`, `calls`,
`objects` and `containers` say what they read.
A `Record` collects that, and ends as the `Guards` that a call checks.
"""
