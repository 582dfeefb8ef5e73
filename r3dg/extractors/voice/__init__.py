"""Sound to features of the voice, and to letters."""
