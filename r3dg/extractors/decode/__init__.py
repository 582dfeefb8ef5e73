"""Decodes a file into sound and pictures, on one clock."""
