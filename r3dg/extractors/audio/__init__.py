"""Computes audio features, and the CTC logits that forced alignment needs."""
