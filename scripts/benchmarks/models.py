"""The check of a whole model beside R's DHARMa."""

import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm

import jdistest as jd
from scripts.harness import peak_gigabytes, seconds

DHARMA = """
suppressMessages(library(DHARMa)); set.seed(0); x <- matrix(runif(900), 300)
fit <- glm(rpois(300, exp(0.5 + x %*% c(1, -0.5, 0.5))) ~ x, poisson)
tests <- c(testUniformity, testDispersion, testZeroInflation, testQuantiles)
run <- function() { drawn <- simulateResiduals(fit); for (test in tests) test(drawn, plot = FALSE) }
invisible(capture.output(run())); cat(min(replicate(5, system.time(capture.output(run()))[[3]])))
"""


def _poisson(n: int, spread: float, seed: int = 0) -> Any:
    rng = np.random.default_rng(seed)
    design = sm.add_constant(rng.random((n, 3)))
    factor = rng.gamma(1 / spread, spread, n) if spread else 1
    return sm.Poisson(rng.poisson(factor * np.exp(design @ [0.5, 1, -0.5, 0.5])), design).fit(
        disp=0
    )


def _checks(fits: list[Any]) -> list[Any]:
    return [jd.check_model(each, key=0).pvalue for each in fits]


def _check(n: int) -> Any:
    return _checks([_poisson(n, 0)])


def poisson() -> Iterator[str]:
    """The mean of 20 Poisson fits of 300 rows, beside DHARMa's four tests of one."""
    done = shutil.which("Rscript") and subprocess.run(
        ["Rscript", "-e", DHARMA], capture_output=True, text=True, check=False
    )
    peer = float(done.stdout) if done and not done.returncode else np.nan
    yield f"DHARMa: {peer * 1e3:.0f} ms, or nan without Rscript and that package"
    for name, spread in {"right": 0, "overdispersed": 0.3}.items():
        each = seconds(partial(_checks, [_poisson(300, spread, k) for k in range(20)])) / 20
        yield f"{name}: {each * 1e3:.1f} ms, {peer / each:.1f} times as fast"


def many_rows() -> Iterator[str]:
    """A right Poisson model; memory is the whole process's peak, with the fit."""
    for n in (10**5, 10**6):
        ours = seconds(partial(_checks, [_poisson(n, 0)]), repeats=1)
        yield f"n = {n:,}: {ours:.1f} s, {peak_gigabytes(_check, n):.2f} GB"
