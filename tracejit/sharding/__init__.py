"""Arrays that are spread over the ranks of an MPI job: meshes, layouts and `shard_map`."""

from tracejit.sharding.arrays import relayout, relayout_like
from tracejit.sharding.parts import (
    local_part,
    local_slices,
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from tracejit.sharding.specs import (
    NamedSharding,
    PartitionSpec,
    Sharding,
    SingleDeviceSharding,
    default_mesh,
    get_default_mesh,
    make_mesh,
    set_mesh,
)
from tracejit.trace.boundary import publish as _publish
from tracejit.trace.meshes import AbstractMesh, AxisType, Mesh

__all__ = [
    "AbstractMesh",
    "AxisType",
    "Mesh",
    "NamedSharding",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "default_mesh",
    "get_default_mesh",
    "local_part",
    "local_slices",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "make_array_from_single_device_arrays",
    "make_mesh",
    "relayout",
    "relayout_like",
    "set_mesh",
]

_publish(globals())
