"""The one search behind every test on rows: views, a resampling scheme, a ranking and findings."""
