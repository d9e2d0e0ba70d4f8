"""Guards: checks, made at each call, that what a cached trace read from Python has not changed.

While `jit` traces, `hooks` has Python report each instruction in the frames that `frames` selects. `sites`
gives each instruction a handler in `instructions`, which finds its operands through `bytecode`. The handlers
and `calls` note each read in a record, whose class is built up in `record`, `arrays`, `containers` and
`objects`. `recording` turns the record into `checks.Guards`, and `borrowing` makes captured arrays inputs.
"""
