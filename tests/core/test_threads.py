import jax
import numpy as np
import pytest

from jdistest.core.sorting import sort
from jdistest.core.threads import map_pieces


def scaled(factor, batch):
    return {"sorted": sort(factor * batch), "total": batch.sum(axis=-1)}


@pytest.mark.parametrize("shape", [(), (1,), (3, 7)])
def test_pieces_give_the_whole_batch_in_the_callers_precision(rng, precision, shape):
    batch = rng.normal(size=(*shape, 5)).astype(precision)
    batch[..., 0] = -np.inf
    found = map_pieces(jax.jit(scaled), precision(-2), batch, shape, 2**16)
    np.testing.assert_array_equal(found["sorted"], np.sort(-2 * batch), strict=True)
    assert found["total"].shape == shape
