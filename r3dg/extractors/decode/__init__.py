"""A file to sound and pictures on one clock."""
