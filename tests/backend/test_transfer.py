import numpy as np
import pytest
from support import everywhere

from keras_dbn.backend import backend
from keras_dbn.backend.programs import compiled

VALUES = np.arange(24, dtype="float32").reshape(4, 6)


@everywhere
@pytest.mark.parametrize("x", [VALUES, VALUES[1:, ::2], VALUES.T, VALUES > 9, VALUES[:0], VALUES[1, 1, ...]])
def test_an_array_of_any_layout_reaches_the_device_unchanged(x):
    for tensor in (backend.to_device(x), compiled(lambda x: x)(x)):
        np.testing.assert_array_equal(backend.to_numpy(tensor), x, strict=True)
