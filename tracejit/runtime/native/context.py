"""The context of one call: an array of 64-bit slots, through which compiled code reaches the runtime.

Compiled code is `main(table, context)`. The table holds the addresses of the arguments, the
results and the arena. The code names no symbol of the runtime, so it can be linked anywhere.
"""

FAILED = 0
"""Not zero once an exception is pending. Compiled code then returns as soon as it can."""
PARALLEL = 1
"""parallel(context, function, arguments, tasks, threads) runs function(arguments, task, worker) for each."""
POLL = 2
"""poll(context) fails if the user has pressed Ctrl-C."""
HOST = 3
"""host(context, number, addresses) makes the numbered call into Python, and fails if that raises."""
HANDLER, THREAD, LAST_POLL = 4, 5, 6
"""The runtime's own: the Python function behind HOST, the calling thread, and a time in nanoseconds."""
THREADS = 7
"""The most threads that `parallel` uses, whatever the code asks for."""
SLOTS = 8
