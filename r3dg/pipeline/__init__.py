"""What runs when: recipes, stages, the cache, batches, datasets, training and output formats."""
