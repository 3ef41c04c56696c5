"""Settings for the tests and for the examples in docstrings."""

import gc
import itertools
import logging
import os
import shlex
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import jdistest
from jdistest.core.execution import QUICK_COMPILE

os.environ["JAX_COMPILATION_CACHE_DIR"] = ""  # keeps the command out of the user's cache
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for xdist's workers, whose idle threads spin
os.environ["MPLBACKEND"] = "agg"
gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, and collecting took a tenth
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

# Most tests compile for far longer than they run, and unoptimised code compiles in a fifth of the
# time. With ``xla_flags_reset``, XLA reads its flags again for each compilation.
OPTIMISED = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}
# Kept apart, since xdist's workers inherit the flags that are set below.
OWN_FLAGS = os.environ.setdefault("OWN_XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))


TESTS_RUN = itertools.count()


def set_compiler(optimised):
    options = {name: OPTIMISED[name] if optimised else each for name, each in QUICK_COMPILE.items()}
    flags = [f"--{name}={str(value).lower()}" for name, value in options.items()]
    os.environ["XLA_FLAGS"] = " ".join(["--xla_flags_reset=true", *flags, OWN_FLAGS])


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile every test as for a user")


def pytest_configure(config):
    set_compiler(config.getoption("optimised"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    set_compiler(item.config.getoption("optimised") or item.get_closest_marker("optimised"))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown():
    """Each compiled program holds several of the 65,530 memory maps that Linux allows a process."""
    maps = Path("/proc/self/maps")
    if next(TESTS_RUN) % 3 == 0 and maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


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
def command(capsys, monkeypatch):
    """Run a command line in this process, and undo what it sets in JAX. No line is wrapped."""
    monkeypatch.setenv("COLUMNS", "2000")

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
