"""One recording to rows. Start at `analyse`."""
