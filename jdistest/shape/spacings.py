"""Smooth departures from a histogram: blocks of equal count should have equal lengths.

Spread each cell's draws evenly over it, and cut them by rank into slices, grouped into blocks.
Within a flat piece, a block's length is a constant times the conditional mean of a sum of uniform
spacings, whatever the piece's height. The best fit of ``k`` pieces, with a slice skipped at each
break, has no more deviance than the true one. That one is Bartlett's statistic, whose generating
function is known in closed form, less the noise that taking conditional means removes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jdistest.core.numerics import as_float, fori_loop, log1pmx
from jdistest.shape.result import Evidence, Finding

N_SLICES = 128
N_SCALES = 3  # about 4, 8 and 16 blocks for each piece


def spacing_finding(
    counts: Float[Array, "n"], domain_size: jax.Array, n_pieces: jax.Array
) -> Finding:
    """The most significant scale, and the piece of its best fit that is least flat."""
    n_spacings = counts.sum() + 1
    n_slices = jnp.minimum(n_spacings, N_SLICES)
    cuts = as_float(np.arange(N_SLICES + 1))
    ranks = jnp.where(cuts < n_slices, jnp.round(cuts * (n_spacings / n_slices)), n_spacings)
    cell, within = _locate(counts, ranks)
    at_end = cuts >= n_slices
    cell, within = jnp.where(at_end, domain_size, cell), jnp.where(at_end, 0, within)
    costs = run_costs(jnp.diff(ranks), as_float(jnp.diff(cell)) + jnp.diff(within))

    coarsest = jnp.maximum(N_SLICES // 4 >> (32 - jax.lax.clz(n_pieces - 1)), 4)
    groups = coarsest >> jnp.arange(N_SCALES, dtype=jnp.int32)
    misfit, first, last = jax.vmap(best_fit, (None, 0, None))(costs, groups, n_pieces)
    # Past this many draws, rounded ranks would pass for signal, so the misfit stops growing.
    resolved = 1e-4 / (float(jnp.finfo(counts.dtype).eps) ** 2 * N_SLICES)
    misfit *= jnp.minimum(1, resolved / n_spacings)

    n_blocks = jnp.ceil(n_slices / as_float(groups))
    # A block is short of its group only at a break or at the end, and has a slice even then.
    inverse_sizes = n_blocks / as_float(groups) + as_float(2 * n_pieces - 1)
    neg_log_pvalue = bartlett_neg_log_tail(
        misfit, n_blocks, inverse_sizes / jnp.floor(n_spacings / n_slices)
    )
    best = jnp.argmax(neg_log_pvalue)
    start, stop = cell[first[best]], cell[last[best] + 1] + 1
    corrected = neg_log_pvalue[best] - float(np.log(N_SCALES))
    return Finding(corrected, Evidence.UNEVEN_PIECE, start, stop, jnp.int32(1))


def bartlett_neg_log_tail(
    misfit: jax.Array, n_blocks: jax.Array, inverse_sizes: jax.Array
) -> jax.Array:
    """Chernoff's bound for half of Bartlett's statistic.

    Its cumulant function is at most ``-f log(1 - t) + c t / (1 - t)``, where ``2 f`` is the number
    of blocks less one, and ``12 c`` sums the inverses of their numbers of spacings.
    """
    freedom, stirling = jnp.maximum(n_blocks - 1, 1) / 2, inverse_sizes / 12
    root = jnp.sqrt(freedom**2 + 4 * stirling * misfit)
    stretch = jnp.maximum(2 * misfit / (freedom + root), 1)  # 1 / (1 - t) at the best t
    return (1 - 1 / stretch) * misfit - freedom * jnp.log(stretch) - stirling * (stretch - 1)


def _locate(counts: jax.Array, ranks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The cell of the draw of each rank, and its expected place in that cell."""
    running = jnp.cumsum(counts)
    cell = jnp.searchsorted(running, ranks).astype(jnp.int32)
    return cell, jnp.clip((ranks - running[cell] + counts[cell]) / (counts[cell] + 1), 0, 1)


def best_fit(costs: jax.Array, group: jax.Array, n_pieces: jax.Array) -> tuple[jax.Array, ...]:
    """The least misfit of ``n_pieces`` runs of slices, and the ends of its costliest run.

    Only the misfit between blocks of ``group`` slices counts.
    """
    n_slices = len(costs)
    costs = _between_blocks(costs, group)
    ends = jnp.arange(n_slices, dtype=jnp.int32)

    def add_piece(_: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        # A run that starts at slice a follows a skipped slice and a fit that ends at a - 2.
        before, worst, first, last = (jnp.pad(part[:-2], (2, 0)) for part in state)
        extended = before[:, None] + costs
        start = jnp.argmin(extended, axis=0).astype(jnp.int32)
        cost = costs[start, ends]
        older = worst[start] > cost
        first, last = jnp.where(older, first[start], start), jnp.where(older, last[start], ends)
        return before[start] + cost, jnp.maximum(worst[start], cost), first, last

    one_piece = (costs[0], costs[0], jnp.zeros_like(ends), ends)
    fits = fori_loop(jnp.int32(1), jnp.minimum(n_pieces, n_slices), add_piece, one_piece)
    return fits[0][-1], fits[2][-1], fits[3][-1]


def run_costs(sizes: jax.Array, lengths: jax.Array) -> jax.Array:
    """``costs[a, b]``: half the gamma deviance of slices ``a..b`` about one common spacing.

    Spacings are measured against the run's first, so that a nearly flat run's sums do not cancel.
    """
    slices = jnp.arange(len(sizes))
    spacing = jnp.where(sizes > 0, jnp.maximum(lengths, 1e-9) / sizes, 1)
    weights = jnp.where(slices[None] >= slices[:, None], sizes[None], 0)
    ratio = jnp.clip(spacing[None] / spacing[:, None], 1e-4, 1e4)
    terms = jnp.stack([weights, weights * (ratio - 1), -weights * log1pmx(ratio - 1)])
    size, shift, spread = jnp.cumsum(terms, axis=-1)
    return spread + size * log1pmx(shift / jnp.maximum(size, 1))


def _between_blocks(costs: jax.Array, group: jax.Array) -> jax.Array:
    """Each run's cost less that within its blocks. A run from ``b + 1`` to ``b`` is empty."""
    slices = jnp.arange(len(costs), dtype=jnp.int32)
    first, last = slices[:, None], slices[None]
    closed = costs[slices, slices | (group - 1)]  # from each slice to the end of its block
    opens = (last > first) & (last & (group - 1) == 0)
    added = jnp.where(
        opens, jnp.where(last - group > first, jnp.roll(closed, group)[None], closed[:, None]), 0
    )
    within = jnp.cumsum(added, axis=1) + costs[slices & -group, slices][None]
    between = jnp.where(first ^ last >= group, jnp.maximum(costs - within, 0), 0)
    return jnp.where(last + 1 >= first, jnp.where(last > first, between, 0), jnp.inf)
