"""Arrays that are spread over the ranks of an MPI job: meshes, layouts and `shard_map`."""

from tracejit.sharding.arrays import (
    local_part,
    local_slices,
    make_array_from_callback,
    relayout,
    relayout_like,
)
from tracejit.sharding.specs import (
    NamedSharding,
    PartitionSpec,
    Sharding,
    SingleDeviceSharding,
    default_mesh,
    get_default_mesh,
    make_mesh,
)
from tracejit.trace.boundary import publish as _publish
from tracejit.trace.meshes import Mesh

__all__ = [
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
    "make_mesh",
    "relayout",
    "relayout_like",
]

_publish(globals())
