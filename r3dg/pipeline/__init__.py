"""The method: one recording to scored utterances. Start at `analyse`."""
