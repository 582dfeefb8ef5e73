"""Media in, arrays out. Nothing here knows of the cache, the models or the command line."""
