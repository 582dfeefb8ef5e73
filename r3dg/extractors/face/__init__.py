"""Detects and tracks faces, computes their features, and finds the active speaker among them."""
