"""Assertions for the test suites of samplers and decoders."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jdistest.core.checks import number, numeric, require_concrete
from jdistest.core.data import Data, Observed, is_labelled, label_of, read_data
from jdistest.core.distributions import Distribution, align, align_all, is_frozen
from jdistest.core.domains import Coded
from jdistest.core.results import N_NAMED, explain
from jdistest.goodness_of_fit.audit import Draws, audit, symbol_counts

__all__ = ["assert_distribution"]


def assert_distribution(
    data: Data, reference: Distribution | Sequence[Distribution], *, false_alarm: float = 1e-9
) -> None:
    """Raise ``AssertionError``, saying what is off, if the draws do not follow ``reference``.

    A correct sampler fails with probability at most ``false_alarm``. That rate is proven, at any
    sample size, and nothing is simulated. Passing shows only that no fault was large enough to see.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count. Leading axes are
            pooled, and also checked one by one.
        reference: one distribution, or one for each draw: a list, or an array ``(..., m, n)`` that
            broadcasts against the samples. Each may depend on the draws before it.
        false_alarm: the most often that a correct sampler may fail.

    Returns:
        Nothing, if it passes.

    Reference: Ramdas et al., "Game-theoretic statistics and safe anytime-valid inference" (2023).
    Nearest equivalent: a threshold on ``scipy.stats.chisquare``.

    >>> jd.testing.assert_distribution({"heads": 520, "tails": 480}, {"heads": 0.5, "tails": 0.5})
    >>> jd.testing.assert_distribution([0, 1, 1], [[1.0, 0.0], [0.5, 0.5], [1.0, 0.0]])
    Traceback (most recent call last):
    AssertionError: The draws do not follow the reference: 1 of 3 had probability zero.
    Impossible: 1 at draw 2.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    false_alarm = number("false_alarm", false_alarm, above=0, below=1)
    coded, table, rows = _aligned(read_data(data), reference)
    outside = "assert_distribution needs values, not tracers; call it outside jit."
    require_concrete(outside, coded.symbols, coded.weights, table, false_alarm)
    if impossible := _impossible(coded, table, rows):
        raise AssertionError(impossible)

    draws = _as_draws(coded, table, rows)
    faults = audit(draws, coded.batch_shape)
    if found := [fault for fault in faults if fault.log_pvalue <= np.log(false_alarm)]:
        exponent = found[0].log_pvalue / np.log(10)
        bound = f"{10**exponent:.2g}" if exponent > -300 else "1e-300"
        verdict = (
            f"The {draws.weight.sum():,.0f} draws do not follow the reference: p <= {bound}, "
            f"and false_alarm={false_alarm:g}."
        )
        counts, expected = symbol_counts(draws)
        symbols = explain(counts, expected, novel=np.zeros(len(counts), bool))
        symbols = replace(symbols, labels=coded.labels)
        raise AssertionError("\n".join([verdict, *(f.words for f in found), *symbols.sentences()]))


def _aligned(data: Observed, reference: Any) -> tuple[Coded, np.ndarray, np.ndarray]:
    """The data, the distinct references ``(r, n)``, and which of them applies to each entry."""
    entries = (data.symbols if data.weights is None else data.weights).shape
    if isinstance(reference, Sequence) and any(map(_has_labels, reference)):
        steps: tuple[int, ...] = (len(reference),)
    elif _has_labels(reference) or (reference := numeric("reference", reference)).ndim < 2:
        coded, probabilities = align(data, reference)
        return coded, probabilities[None], np.zeros(entries, int)
    else:
        steps = reference.shape[:-1]
        reference = reference.reshape(int(np.prod(steps)), reference.shape[-1])
    if data.weights is not None:
        raise ValueError("data are counts, but reference is one for each draw; pass the samples.")
    try:
        rows = np.broadcast_to(np.arange(len(reference)).reshape(steps), entries)
    except ValueError:
        raise ValueError(
            f"reference has {steps} distributions, but data has shape {entries}; give one for "
            "each draw, or use reference[..., None, :] for one per data set."
        ) from None
    coded, table, _ = align_all(data, reference, "reference")
    return coded, table, rows


def _has_labels(distribution: Any) -> bool:
    return is_labelled(distribution) or is_frozen(distribution)


def _impossible(data: Coded, table: np.ndarray, rows: np.ndarray) -> str | None:
    weights = np.ones(rows.shape, int) if data.weights is None else data.weights
    symbols = np.broadcast_to(data.symbols, rows.shape)
    strays = np.where(table[rows, symbols] == 0, weights, 0)
    if not strays.any():
        return None
    places = np.argwhere(strays)
    firsts = np.sort(np.unique(symbols[strays > 0], return_index=True)[1])
    named = []
    for place in map(tuple, places[firsts[:N_NAMED]].tolist()):
        draw = f" at draw {place[0] if len(place) == 1 else list(place)}" * (data.weights is None)
        named.append(f"{label_of(data.labels, symbols[place])!r}{draw}")
    return (
        f"The draws do not follow the reference: {strays.sum():,} of {weights.sum():,} had "
        f"probability zero.\nImpossible: {', '.join(named)}"
        f"{', and others' * (len(firsts) > N_NAMED)}."
    )


def _as_draws(data: Coded, table: np.ndarray, rows: np.ndarray) -> Draws:
    symbols, weights = data.symbols, data.weights
    if weights is None and len(table) == 1 and data.domain_size <= symbols.shape[-1]:
        symbols, weights = np.arange(data.domain_size), data.counts()  # fewer entries
        rows = np.zeros(weights.shape, int)
    data_sets = np.arange(int(np.prod(data.batch_shape))).reshape(*data.batch_shape, 1)
    columns = (rows, symbols, 1 if weights is None else weights, data_sets)
    row, symbol, weight, data_set = (each.ravel() for each in np.broadcast_arrays(*columns))
    order = np.argsort(row, stable=True)
    order = order[weight[order] > 0]
    return Draws(table, row[order], symbol[order], weight[order].astype(float), data_set[order])
