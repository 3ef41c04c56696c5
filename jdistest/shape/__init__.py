"""Does the distribution have this shape? Monotone, ageing, a histogram, a sum of coins."""
