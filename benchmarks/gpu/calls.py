"""What a GPU call costs the host: `python -m benchmarks.gpu.calls`.

The driver is the tests' stand-in, switched to return at once, so this needs a C compiler and no GPU. A real
driver adds its own time for a small copy and a launch. Each figure is the median of rounds of processor time.
"""

import statistics
import time

CALLS, ROUNDS = 5000, 9


def cases():
    import numpy as np

    import tracejit
    import tracejit.numpy as tnp

    x, y = (tracejit.device_put(np.ones((8, 16), np.float32)) for _ in range(2))
    add, scale = tracejit.jit(lambda x, y: x + y), tracejit.jit(lambda x, rate: x * rate)
    several = tracejit.jit(lambda x, y: (x @ y.T).sum(0) @ x)
    update = tracejit.jit(lambda x, y: x - y, donate_argnums=0)
    many = tracejit.jit(lambda arrays: [x + 1 for x in arrays])
    # Results take turns between two blocks, so that every call sends a new table of addresses.
    state = {"x": x + 0, "many": [x + n for n in range(10)]}
    return {
        "jit: x + y": lambda: add(x, y),
        "jit: x * a Python float": lambda: scale(x, 0.5),
        "jit: several kernels": lambda: several(x, y),
        "jit: a donated argument": lambda: state.update(x=update(state["x"], y)),
        "jit: 10 arrays in, 10 out": lambda: many(state["many"]),
        "eager: x + y": lambda: x + y,
        "eager: x * 2.0": lambda: x * 2.0,
        "eager: exp(x)": lambda: tnp.exp(x),
        "eager: x.sum(0)": lambda: x.sum(0),
        "eager: x[1:]": lambda: x[1:],
    }


def microseconds(call, count):
    start, _held = time.process_time(), None
    for _ in range(count):
        _held = call()
    return (time.process_time() - start) / count * 1e6


def measure(gpu):
    for name, call in cases().items():
        gpu.library.stand_in_return_at_once(0)
        microseconds(call, 8)
        gpu.library.stand_in_return_at_once(1)
        print(f"{name:<28}{statistics.median(microseconds(call, CALLS) for _ in range(ROUNDS)):6.1f} µs")


if __name__ == "__main__":
    from tests.gpu_nvptx.driver import stand_in

    print(stand_in.run("from benchmarks.gpu.calls import measure; measure(gpu)"), end="")
