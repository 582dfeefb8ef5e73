"""Runs the work: stages and their cache, networks, and the processes that share a batch. It knows no method."""
