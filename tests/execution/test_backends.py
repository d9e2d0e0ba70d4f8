"""The back ends through their protocol, and one more that is added as a newcomer would."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import compiling, raises
from tracejit import device_put, jit, make_ir
from tracejit.execution import backends, dispatch
from tracejit.execution.backends import compilation
from tracejit.execution.backends.distributed import RanksBackend
from tracejit.runtime.devices import CPU, SIMULATOR, Device
from tracejit.sharding import make_mesh
from tracejit.trace import meshes
from tracejit.trace.array import Concrete
from tracejit.trace.arrays.placement import Placed, Residence, Shard, Sharded, is_plain
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.transforms.optimize.simplify import simplify

X = np.arange(6, dtype=np.float32)


def program():
    return make_ir(lambda x: x * 3 + 1)(X)


@pytest.mark.parametrize("device", [CPU, SIMULATOR], ids=str)
def test_a_back_end_runs_a_program_and_commits_its_results_as_its_operands(device):
    backend, x = backends.backend_of(device), device_put(X, device)
    assert dispatch.backend_for(program(), [x]) is backend
    (y,) = backend.compile(program(), ())([x])
    assert (y.tolist(), y.device, y.residence.committed) == ((X * 3 + 1).tolist(), device, True)


@pytest.mark.parametrize("device", [CPU, SIMULATOR], ids=str)
def test_adopted_code_is_not_compiled_again(device):
    backend, own = backends.backend_of(device), make_ir(lambda x: x - 8.125)(X)
    kept = compilation.adopt(own, backend, compilation.code_for(own, backend.compiler(), ()))
    with compiling(0):
        assert compilation.executable_for(own, backend, ()) is kept


@pytest.mark.parametrize("target", ["cpu", "arm64", "sm_80"])
def test_a_compilers_steps_make_up_its_lowering(target):
    compiler = backends.compiler_named("test", target)
    simplified = step = simplify(program(), compiler.platform)
    for rewrite in compiler.passes().values():
        step = rewrite(step)
    assert compiler.name == target
    assert len(compiler.fuse(step).steps) == len(compiler.lower(simplified, ()).plan.block.steps) == 1


def test_an_unknown_target_lists_those_of_every_back_end():
    with raises(ValueError, "test: there is no target 'tpu'", "'avx2'", "'sm_90'"):
        backends.compiler_named("test", "tpu")


class Interpreter:
    """As much of a back end as running needs."""

    device, has_own_memory = Device("toy"), False

    def __init__(self):
        self.compiled, self.cleared = 0, False

    def compile(self, program, donated):
        self.compiled += 1

        def run(operands):
            results = run_reference(program, [x.to_numpy() for x in operands])
            return [Placed(Residence(self.device, True, y), t) for y, t in zip(results, program.output_types)]

        return run

    def shortcut(self, primitive, operands, params):
        return None

    def direct(self, program, example, weak_outputs, donated, overwritten):
        return None

    def clear(self):
        self.cleared = True


def test_dispatch_needs_no_knowledge_of_a_new_back_end(monkeypatch):
    monkeypatch.setitem(backends.in_use, "toy", toy := Interpreter())
    x, f = Placed(Residence(toy.device, True, X), tnp.asarray(X).type), jit(lambda x: x * 2)
    with compiling(0):
        y = -f(f(f(x)))
    assert (y.tolist(), y.device, toy.compiled) == ((-8 * X).tolist(), toy.device, 2)
    tracejit.clear_caches()
    assert toy.cleared


def test_a_sharded_array_belongs_to_its_mesh_and_not_to_a_device(monkeypatch):
    monkeypatch.setattr(meshes, "in_use", True)
    mesh, local = make_mesh(1, "x"), Concrete(X)
    x = Sharded(Shard(mesh, (("x",),), local), local.type)
    backend = dispatch.backend_for(None, [x, local])
    assert isinstance(backend, RanksBackend) and (backend.mesh, backend.layouts) == (mesh, ((("x",),), None))
    assert not isinstance(x, Placed) and not is_plain([x]) and x.device == CPU
    weak = x.with_weak_type(True)
    x.delete()
    assert x.is_deleted() and weak.shard.local is local
