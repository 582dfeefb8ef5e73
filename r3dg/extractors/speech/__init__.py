"""Finds the windows of speech in a recording, transcribes them, and times their words."""
