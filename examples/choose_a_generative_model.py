"""Pick among generative models of token sequences.

Any model that can score a sequence and draw one is a ``Density``. These are Markov chains; a
language model or a normalising flow goes in the same way. A few corrupted sequences, which the true
model rules out, hand the likelihood to a model that rules out nothing.
Run it with ``python examples/choose_a_generative_model.py``.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jdistest as jd

TOKENS, LENGTH = 8, 12


def markov_chain(logits):
    """Sequences that follow token 0, where ``logits[a, b]`` scores ``b`` after ``a``."""
    table = jax.nn.log_softmax(logits)
    return jd.Density(partial(score, table), partial(generate, table))


@jax.jit
def score(table, sequences):
    previous = jnp.pad(sequences[:, :-1], [(0, 0), (1, 0)])
    return table[previous, sequences].sum(axis=1)


@jax.jit(static_argnums=2)
def generate(table, key, m):
    def step(previous, key):
        token = jax.random.categorical(key, table[previous])
        return token, token

    return jax.lax.scan(step, jnp.zeros(m, int), jax.random.split(key, LENGTH))[1].T


def main():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(TOKENS, TOKENS))
    never_repeats = np.where(np.eye(TOKENS, dtype=bool), -np.inf, logits)
    models = {
        "true": markov_chain(never_repeats),
        "too cold": markov_chain(never_repeats / 0.8),
        "too hot": markov_chain(never_repeats / 1.25),
        "repeats tokens": markov_chain(logits),
        "no memory": markov_chain(np.zeros_like(logits)),
    }
    sequences = np.array(models["true"].sample(jax.random.key(1), 1000))
    sequences[:20] = rng.integers(TOKENS, size=(20, LENGTH))

    print(jd.select(sequences, models, key=0))
    likeliest = max(models, key=lambda name: models[name].log_prob(sequences).sum())
    print(f"The likelihood picks {likeliest!r}.")


if __name__ == "__main__":
    main()
