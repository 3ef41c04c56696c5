"""Do the data follow one given distribution? Identity, uniformity and the sampler assertion."""
