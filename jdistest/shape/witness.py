"""Distance from monotone: learn a witness on half of the draws, and weigh it on the other half.

A non-increasing distribution is a mixture of uniform ones on prefixes of the domain. So for any
function ``g`` with values in [0, 1], whose mean over every prefix is at most ``c``, the distance
from ``p`` to the class is at least ``E_p[g] - c``, and the best ``g`` attains it.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jdistest.core.numerics import as_float, fori_loop, heap_sums
from jdistest.core.samplers import binomial
from jdistest.shape.pairs import Blocks, count_levels, dyadic_blocks, level_sums
from jdistest.shape.result import Evidence, Finding
from jdistest.shape.scan import excess_score, normal_neg_log_tail

CEILING_BITS = 6  # c is a multiple of 1/64, so that sums of widths times c are exact in int32
WHOLE = 2**CEILING_BITS
MAX_TOSSES = 2.0**30


def distance_finding(
    counts: Float[Array, "n"], domain_size: jax.Array, tolerance: jax.Array, key: jax.Array
) -> Finding:
    """The most significant block width and half, and the distance that its witness shows."""
    blocks = dyadic_blocks(len(counts))
    n_levels = count_levels(domain_size)
    widths = jnp.clip(domain_size - blocks.start, 0, blocks.width)
    widths = jnp.where((blocks.level < n_levels) & (jnp.arange(len(widths)) > 0), widths, 0)
    halves = jax.vmap(heap_sums)(_halve(key, counts))

    def weigh(learning: jax.Array, held_out: jax.Array) -> tuple[jax.Array, ...]:
        witness, ceiling = best_witness(learning, widths, blocks)
        draws = held_out[1]
        hits = level_sums(witness * held_out)
        score = excess_score(jnp.floor(hits), draws, jnp.minimum(ceiling + tolerance, 1))
        distance = jnp.maximum(hits / jnp.maximum(draws, 1) - ceiling, 0)
        # The distance decides when no level has an excess.
        level = jax.lax.argmax(score + distance, 0, jnp.int32)
        # Bentkus: the tail of a sum of variables in [0, 1] is at most e times the binomial's.
        neg_log_pvalue = normal_neg_log_tail(score[level]) - 1 - jnp.log(as_float(2 * n_levels))
        raised = (blocks.level == level) & (witness > ceiling[level]) & (widths > 0)
        weight = jnp.cumsum(jnp.where(raised, held_out, 0))
        first, last = (jnp.argmax(weight > part * weight[-1]) for part in (0.05, 0.95))
        place = (blocks.start[first], blocks.start[last] + widths[last], blocks.width[last])
        return neg_log_pvalue, distance[level], *place

    results = jax.vmap(weigh)(halves, halves[::-1])
    neg_log_pvalue, _, *place = (part[jnp.argmax(results[0])] for part in results)
    return Finding(neg_log_pvalue, Evidence.DISTANCE, *place)._replace(distance=results[1].mean())


def best_witness(
    sums: Float[Array, "nodes"], widths: Int[Array, "nodes"], blocks: Blocks
) -> tuple[Float[Array, "nodes"], Float[Array, "levels"]]:
    """For the blocks of each level, the best witness ``g`` and its bound ``c``.

    Given ``c``, the best ``g`` is 1 above the non-increasing fit of the density's upper
    ``c``-quantile and 0 below it. The best ``c`` is the one whose fit has the data's total mass.
    """
    density = jnp.where(widths > 0, sums / jnp.maximum(widths, 1).astype(sums.dtype), 0)
    ascending, order = jax.lax.sort_key_val(density, jnp.arange(len(sums), dtype=jnp.int32))
    ranks = jnp.zeros_like(order).at[order].set(jnp.arange(len(sums), dtype=jnp.int32))

    def refine(step: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        parts, _ = state
        trial = parts + jnp.maximum(WHOLE // 2 >> step, 1)
        fit = _quantile_fit(ranks, widths, blocks, trial[blocks.level])
        mass = level_sums(ascending[fit] * as_float(widths))
        # The last step rounds c up, which costs at most 1/64 of distance.
        return jnp.where((mass >= sums[1]) | (step == CEILING_BITS), trial, parts), fit

    start = (jnp.zeros(len(sums).bit_length() - 1, jnp.int32), ranks)
    parts, fit = fori_loop(jnp.int32(0), jnp.int32(CEILING_BITS + 1), refine, start)
    ceiling = parts[blocks.level]
    spent = jnp.cumsum(widths * (jnp.where(ranks > fit, WHOLE, 0) - ceiling))
    first, last = _run_ends(_opens_run(fit, blocks))
    spare = jnp.pad(spent, (1, 0))[first] - spent[last]
    on_fit = as_float(spare) / as_float(WHOLE * jnp.maximum(widths, 1))
    witness = jnp.where(ranks == fit, jnp.clip(on_fit, 0, 1), (ranks > fit).astype(sums.dtype))
    return jnp.where(widths > 0, witness, 0), as_float(parts) / WHOLE


def _quantile_fit(
    ranks: Int[Array, "nodes"], widths: Int[Array, "nodes"], blocks: Blocks, ceiling: jax.Array
) -> Int[Array, "nodes"]:
    """The rank of each block's fitted density, found a bit at a time for all blocks at once.

    Among blocks that agree so far, those with the next bit set are the prefix in which most
    width, beyond a share ``ceiling / WHOLE``, reaches that rank.
    """
    size = len(ranks)
    nodes = jnp.arange(size, dtype=jnp.int32)

    def next_bit(step: jax.Array, fit: jax.Array) -> jax.Array:
        trial = fit + (size // 2 >> step)
        first, _ = _run_ends(_opens_run(fit, blocks))
        running = jnp.cumsum(widths * (jnp.where(ranks >= trial, WHOLE, 0) - ceiling))
        gain = running - jnp.pad(running, (1, 0))[first]  # right even if the running sum wraps
        most = jax.ops.segment_max(gain, first, size, indices_are_sorted=True)[first]
        peaks = jnp.where((gain == most) & (gain > 0), nodes, -1)
        end = jax.ops.segment_max(peaks, first, size, indices_are_sorted=True)[first]
        return jnp.where(nodes <= end, trial, fit)

    n_bits = jnp.int32(size.bit_length() - 1)
    return fori_loop(jnp.int32(0), n_bits, next_bit, jnp.zeros_like(ranks))


def _opens_run(fit: Int[Array, "nodes"], blocks: Blocks) -> Bool[Array, "nodes"]:
    return (blocks.start == 0) | (fit != jnp.roll(fit, 1))


def _run_ends(opens: Bool[Array, "nodes"]) -> tuple[jax.Array, jax.Array]:
    nodes = jnp.arange(len(opens), dtype=jnp.int32)
    closes = jnp.where(jnp.roll(opens, -1), nodes, len(opens))
    return jax.lax.cummax(jnp.where(opens, nodes, 0)), jax.lax.cummin(closes, reverse=True)


def _halve(key: jax.Array, counts: Float[Array, "n"]) -> Float[Array, "2 n"]:
    """Toss a coin for each draw. Past int32, a count's scatter is that of 2^30 tosses, rescaled."""
    tossed = jnp.minimum(counts, MAX_TOSSES)
    scatter = as_float(binomial(key, tossed, 0.5)) - tossed / 2
    scatter *= jnp.sqrt(jnp.maximum(counts / MAX_TOSSES, 1))
    return jnp.stack([counts / 2 + scatter, counts / 2 - scatter])
