"""The check of a whole model: its mean, spread, shape, zeros, outliers and dependence."""
