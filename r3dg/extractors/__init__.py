"""Extractors turn media into arrays. They know nothing of the cache, the scoring models or the command line."""
