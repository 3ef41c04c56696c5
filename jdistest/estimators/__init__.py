"""Entropy and support size, from samples that miss most symbols."""
