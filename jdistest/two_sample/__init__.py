"""Do two samples match, and are two variables independent? Permutation tests."""
