"""The device under test, which `--device` chooses, and a record of what tracejit asks of it."""

import collections
import itertools

import pytest

import tracejit
from tests.gpu_nvptx.assembler import CAPABILITIES, PTXAS, assemble
from tracejit.execution.backends.any_size import scope_of
from tracejit.gpu_nvptx.codegen import pipeline
from tracejit.gpu_nvptx.gpus import open_gpu


class Watched:
    """Counts the calls that reach a device's driver, and keeps the PTX that it loads."""

    def __init__(self, device, monkeypatch):
        self.device, self.driver = device, open_gpu(device).driver
        self.capability = self.driver.properties.capability
        self.calls, self.modules, self._inside = collections.Counter(), [], False
        for name in ("allocate", "upload", "download", "load", "launch", "record", "replay", "synchronize"):
            monkeypatch.setattr(self.driver, name, self._counting(name, getattr(self.driver, name)))

    def _counting(self, name, method):
        def counted(*args):
            if self._inside:
                return method(*args)
            self.calls[name] += 1
            if name == "load":
                self.modules.append(args[0])
            elif name == "upload":
                self.calls["bytes uploaded"] += args[1].nbytes
            self._inside = True
            try:
                return method(*args)
            finally:
                self._inside = False

        return counted

    @property
    def ptx(self):
        return "\n".join(self.modules)

    def assemble(self):
        for module in self.modules if PTXAS else ():
            assemble(module, "--opt-level=0")


@pytest.fixture
def gpu(request, monkeypatch):
    """Makes the device the default. Afterwards `ptxas`, where it is installed, assembles what was loaded.

    With `--every-target` each Program is also compiled and assembled for the other targets.
    """
    assemblies, postponed, lower = [], [], pipeline.lower

    def assembly(*args):
        lowered = lower(*args)
        return lowered.assembly(lowered.llvm())

    def recording(program, capability, donated=()):
        lowered = lower(program, capability, donated)
        for other in set(CAPABILITIES) - {lowered.capability} if every_target else ():
            if scope_of(program):  # dynamic sizes can be asked about only during their call
                assemblies.append(assembly(program, other, donated))
            else:
                postponed.append((program, other, donated))
        return lowered

    every_target = request.config.getoption("--every-target")
    assert PTXAS or not every_target, "--every-target needs ptxas, from the CUDA toolkit"
    with tracejit.default_device(request.config.getoption("--device")):
        monkeypatch.setattr(pipeline, "lower", recording)
        yield (watched := Watched(tracejit.numpy.zeros(()).device, monkeypatch))
    watched.assemble()
    for ptx in itertools.chain(assemblies, itertools.starmap(assembly, postponed)):
        assemble(ptx, "--opt-level=0")


def pytest_generate_tests(metafunc):
    if "assembled_capability" in metafunc.fixturenames:
        every_target = metafunc.config.getoption("--every-target")
        metafunc.parametrize("assembled_capability", CAPABILITIES if every_target else CAPABILITIES[-1:])
