"""Settings for the tests and for the examples in docstrings."""

import logging
import os
import shlex
from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import jdistest

os.environ["JAX_COMPILATION_CACHE_DIR"] = ""  # keeps the command out of the user's cache
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def precision(request):
    """Run a test with x64 off and on; the value is the working dtype."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    events = []

    def listen(name, *_, **__):
        if name.endswith("backend_compile_duration"):
            events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Run a command line in this process, and undo what it sets in JAX."""

    def run(line):
        from jdistest.cli import main

        before, logger = jax.config.jax_enable_x64, logging.getLogger("jax")
        level = logger.level
        try:
            with pytest.raises(SystemExit) as ending:
                main(shlex.split(line))
        finally:
            jax.config.update("jax_enable_x64", before)
            logger.setLevel(level)
        return Outcome(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jd=jdistest, np=np, jax=jax, jnp=jax.numpy)
