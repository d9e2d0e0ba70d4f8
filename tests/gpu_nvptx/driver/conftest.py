"""These tests are of control flow that the host drives, on arrays that are small enough to simulate."""

import pytest

from tracejit.gpu_nvptx.codegen import control_flow


@pytest.fixture(autouse=True)
def no_loops_in_one_block(monkeypatch):
    monkeypatch.setattr(control_flow, "_BLOCK_POINTS", 256)
