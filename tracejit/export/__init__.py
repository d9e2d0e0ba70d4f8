"""Saving a compiled function, for Python or for a C program, and saving a pytree of arrays."""

from tracejit.api.inspection.symbolic_sizes import (
    SymbolicScope,
    is_symbolic_dim,
    symbolic_args_specs,
    symbolic_shape,
)
from tracejit.export.c.library import save_c
from tracejit.export.checkpoints.loading import load_tree
from tracejit.export.checkpoints.saving import save_tree
from tracejit.export.errors import (
    DamagedFileError,
    ForeignFileError,
    LoadError,
    NewerFileError,
    TruncatedFileError,
    UnsupportedDtypeError,
)
from tracejit.export.loading import Exported, load
from tracejit.export.portable import ExportedProgram, deserialize, export
from tracejit.export.saving import save
from tracejit.export.structures import register_namedtuple_serialization, register_pytree_node_serialization
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "DamagedFileError",
    "Exported",
    "ExportedProgram",
    "ForeignFileError",
    "LoadError",
    "NewerFileError",
    "SymbolicScope",
    "TruncatedFileError",
    "UnsupportedDtypeError",
    "deserialize",
    "export",
    "is_symbolic_dim",
    "load",
    "load_tree",
    "register_namedtuple_serialization",
    "register_pytree_node_serialization",
    "save",
    "save_c",
    "save_tree",
    "symbolic_args_specs",
    "symbolic_shape",
]

_publish(globals())
