"""Do the data follow one given distribution?"""

from dataclasses import replace
from typing import overload

import numpy as np

from jdistest.core.calibration import check_resamples
from jdistest.core.checks import Key, Scalar, as_key, read_tolerance, whole
from jdistest.core.data import Data, read_data
from jdistest.core.distributions import Distribution, align
from jdistest.core.domains import numbered_within, on_range, recode
from jdistest.core.execution import entry_point
from jdistest.core.results import JointResult, TestResult
from jdistest.distance.tolerant import TolerantResult, tolerant_identity
from jdistest.goodness_of_fit.listed import listed_identity
from jdistest.goodness_of_fit.repeats import SYMBOLS_PER_DRAW, repeats_test

UNSEEN_LABEL = "an unseen symbol"
MAX_LISTED = 2**25  # symbols of a uniform reference that is written out


@overload
def identity_test(
    data: Data, reference: Distribution, *, key: Key, n_resamples: int = ...
) -> JointResult: ...
@overload
def identity_test(
    data: Data, reference: Distribution, *, key: Key, tolerance: Scalar, n_resamples: int = ...
) -> TolerantResult: ...
@entry_point
def identity_test(
    data: Data,
    reference: Distribution,
    *,
    key: Key,
    tolerance: Scalar = 0.0,
    n_resamples: int = 9999,
) -> TestResult:
    """Test H0: the draws are independent and follow ``reference``.

    Seven statistics (three weighted χ², total variation, log-likelihood in both directions, and
    the worst single symbol) are ranked jointly among ``n_resamples`` samples from the reference.
    The p-value is exact however few the draws, and 0 if an impossible symbol was drawn. Data sets
    with equally many draws share those samples. With ``tolerance``, H0 is TV ≤ tolerance.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count.
        reference: probabilities over ``0..n-1``, a mapping, or a frozen SciPy distribution.
        key: a JAX key or an integer seed.
        tolerance: the total variation distance that the hypothesis allows.
        n_resamples: draws from the null; the p-value is at least 1 / (n_resamples + 1).

    Returns:
        ``pvalue``, the ``departure`` that carried the evidence, and an ``explanation``.

    Reference: Valiant and Valiant, "An automatic inequality prover and instance optimal identity
    testing" (2014). Nearest equivalent: ``scipy.stats.chisquare``.

    >>> result = jd.identity_test({"a": 15, "b": 15}, {"a": 1 / 3, "b": 1 / 3, "c": 1 / 3}, key=0)
    >>> bool(result.pvalue < 0.005), result.explanation.entries("under")
    (True, [{'label': 'c', 'observed': 0, 'expected': 10.0}])
    """
    allowed, key, n_resamples = read_tolerance(tolerance), as_key(key), check_resamples(n_resamples)
    coded, probabilities = align(read_data(data), reference)
    if allowed is not None:
        return tolerant_identity(coded, probabilities, tolerance=allowed, key=key)
    result = listed_identity(coded, probabilities, key, n_resamples)
    return result.worded("Identity test", "the data follow the reference", labels=coded.labels)


@overload
def uniformity_test(
    data: Data, *, domain_size: int, key: Key, n_resamples: int = ...
) -> JointResult: ...
@overload
def uniformity_test(
    data: Data, *, domain_size: int, key: Key, tolerance: Scalar, n_resamples: int = ...
) -> TolerantResult: ...
@entry_point
def uniformity_test(
    data: Data, *, domain_size: int, key: Key, tolerance: Scalar = 0.0, n_resamples: int = 9999
) -> TestResult:
    """Test H0: the draws are independent and uniform over ``domain_size`` symbols.

    The labels may be anything, as long as there are at most ``domain_size`` of them; traced ones
    must be ``0..domain_size-1``. This is ``identity_test``, except that a domain far larger than
    the sample is never listed: the test then counts repeats, so 64-bit ids are fine.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count.
        domain_size: how many symbols there are.
        key: a JAX key or an integer seed.
        tolerance: the total variation distance that the hypothesis allows.
        n_resamples: draws from the null; the p-value is at least 1 / (n_resamples + 1).

    Returns:
        ``pvalue``, the ``departure`` that carried the evidence, and an ``explanation``.

    Reference: Paninski, "A coincidence-based test for uniformity" (2008). Nearest equivalent:
    ``scipy.stats.chisquare``.

    >>> ids = np.random.default_rng(0).integers(10**6, size=5000)
    >>> bool(jd.uniformity_test(ids, domain_size=2**32, key=0).pvalue < 0.001)
    True
    """
    allowed, key, n_resamples = read_tolerance(tolerance), as_key(key), check_resamples(n_resamples)
    size = whole("domain_size", domain_size, at_most=2**100)
    observed = read_data(data)
    words = "Uniformity test", f"the data are uniform over {size:,} symbols"
    listed = allowed is not None or observed.positional or observed.known_size is None
    if not listed and size > max(4096, SYMBOLS_PER_DRAW * observed.size.max()):
        numbered, labels = numbered_within(observed, size)
        return repeats_test(numbered, size, key, n_resamples).worded(*words, labels=labels)

    if size > MAX_LISTED and not observed.positional:
        raise ValueError(
            f"domain_size={size:,} is above {MAX_LISTED:,}, which works only with tolerance=0 and "
            f"under one draw per {SYMBOLS_PER_DRAW} symbols; group the symbols into fewer."
        )
    numbered, labels = numbered_within(observed, size)
    coded = on_range(numbered, size)
    if labels is not None:
        unseen = np.full(size - len(labels), UNSEEN_LABEL, object)
        coded = recode(coded, coded.symbols, size, np.append(labels.values.astype(object), unseen))
    uniform = np.full(size, 1 / size)
    if allowed is not None:
        result = tolerant_identity(coded, uniform, tolerance=allowed, key=key)
        return replace(result, method="Tolerant uniformity test")
    return listed_identity(coded, uniform, key, n_resamples).worded(*words, labels=coded.labels)
