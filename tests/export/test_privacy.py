"""What is made to be given away names no folder of the author's."""

import pathlib
import sys

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import debug, export, lax, make_ir
from tracejit.sparse import COO

ARGS = np.ones(3, np.float32), np.int32(0)
FOLDERS = [pathlib.Path(__file__).parent, pathlib.Path(tracejit.__file__).parent, sys.prefix, "/home/author"]


def model(x, i):
    debug.check(x.sum() > 0, "bad {}", x[0])
    total = lax.scan(lambda total, j: (total + x[j], None), 0.0, tnp.arange(2) + i)[0]  # /home/author/notes
    return x[i] + total + COO.from_dense(x[None], nse=3).sum()


def assert_private(data):
    assert b"test_privacy.py" in data
    assert not [folder for folder in FOLDERS if str(folder).encode() in data]


def test_a_saved_function(tmp_path):
    export.save(tmp_path / "model", model, *ARGS, targets=["cpu", "sm_80"])
    assert_private((tmp_path / "model").read_bytes())
    with pytest.raises(IndexError, match=r"at test_privacy.py:\d+$"):
        export.load(tmp_path / "model")(ARGS[0], np.int32(7))


def test_a_c_library(tmp_path):
    export.save_c(tmp_path, model, *ARGS)
    assert_private(b"".join(path.read_bytes() for path in tmp_path.iterdir()))


def test_a_program_and_its_picture():
    program = make_ir(model)(*ARGS)
    assert_private(program.to_dot().encode())
    assert_private(str(program).encode())
