"""Sound to windows of speech, words and their times."""
