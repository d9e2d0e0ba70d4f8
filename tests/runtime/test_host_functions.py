"""What compiled code and `vmap` do with each part of the protocol."""

import dataclasses

import numpy as np
import pytest

from tracejit import debug, jit, vmap
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.runtime.host_functions import HostFunction
from tracejit.trace.tracing.tracer import full

X = np.arange(3.0)


@dataclasses.dataclass(eq=False)
class Doubling(HostFunction):
    seen: list = dataclasses.field(default_factory=list)

    def __call__(self, x):
        self.seen.append(x)
        return [2 * x]

    def apply(self, x):
        return callback(full(True, (), np.dtype(bool)), x, function=self, results=(x.type,), pure=False)[0]


def test_by_default_it_is_called_for_each_example_and_may_keep_its_arguments():
    host = Doubling()
    assert jit(vmap(host.apply))(X).tolist() == [0, 2, 4]
    assert [x.tolist() for x in host.seen] == [0, 1, 2]


def test_it_may_take_a_whole_batch_in_place():
    class Whole(Doubling):
        def batched(self, mapped, batch_size):
            return self

        def run_into(self, arguments, results):
            self.seen.append(arguments[0].shape)
            np.multiply(arguments[0], 2, out=results[0])

    host = Whole()
    assert jit(vmap(host.apply))(X).tolist() == [0, 2, 4]
    assert host.seen == [(3,)]


def test_it_is_released_only_when_the_call_fails():
    class Holding(Doubling):
        holds_resources = True

        def release(self):
            self.seen.clear()

    host = Holding()
    f = jit(lambda x: debug.check(host.apply(x) > 0, "not positive"))
    f(np.float32(1))
    assert len(host.seen) == 1
    with pytest.raises(ValueError, match="not positive"):
        f(np.float32(-1))
    assert host.seen == []
