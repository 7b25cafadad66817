"""Every branch on the Keras backend. The rest of the package is written once, in `keras.ops`."""

from keras_dbn.backend.basics import (
    COMPILES_BY_DEFAULT,
    EXPORTS_SAVED_MODEL,
    NAME,
    Tensor,
    Variables,
    assign,
    on_accelerator,
    read,
    right_shift,
    snapshot,
    to_numpy,
)
from keras_dbn.backend.control import branches_cheaply, gradients, input_gradient, loop, trip_count, when
from keras_dbn.backend.products import outer_products, product
from keras_dbn.backend.programs import compiled, eagerly
from keras_dbn.backend.replicas import (
    all_rows,
    device_count,
    is_distributed,
    local_rows,
    loops_on_device,
    on_each_replica,
    replica_count,
    replica_index,
    sum_over_replicas,
    variable_scope,
)

__all__ = [
    "COMPILES_BY_DEFAULT",
    "EXPORTS_SAVED_MODEL",
    "NAME",
    "Tensor",
    "Variables",
    "all_rows",
    "assign",
    "branches_cheaply",
    "compiled",
    "device_count",
    "eagerly",
    "gradients",
    "input_gradient",
    "is_distributed",
    "local_rows",
    "loop",
    "loops_on_device",
    "on_accelerator",
    "on_each_replica",
    "outer_products",
    "product",
    "read",
    "replica_count",
    "replica_index",
    "right_shift",
    "snapshot",
    "sum_over_replicas",
    "to_numpy",
    "trip_count",
    "variable_scope",
    "when",
]
