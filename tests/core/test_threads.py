import subprocess
import sys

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


FROM_FOUR_THREADS = """
import numpy as np, jdistest as jd
from concurrent.futures import ThreadPoolExecutor
sums = np.random.default_rng(0).binomial(10, 0.3, (256, 200))
learn = lambda _: np.asarray(jd.learn_poisson_binomial(sums, 10).pmf)
alone = learn(0)
assert all(np.array_equal(pmf, alone) for pmf in ThreadPoolExecutor(4).map(learn, range(4)))
"""


@pytest.mark.exhaustive
def test_batches_finish_on_several_threads_at_once():
    subprocess.run([sys.executable, "-c", FROM_FOUR_THREADS], check=True, timeout=300)


OUTLIVING = """
import threading, time
from jdistest.core.threads import map_threads
threading.Thread(target=lambda: (time.sleep(0.3), print(map_threads(abs, [-1, -2], 2)))).start()
"""


def test_a_thread_that_outlives_the_main_one_does_its_own_work():
    done = subprocess.run([sys.executable, "-c", OUTLIVING], capture_output=True, check=True)
    assert done.stdout.strip() == b"[1, 2]"
