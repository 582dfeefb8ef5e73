"""Speaker diarization: divides speech into pieces, embeds and clusters them, and assigns words to speakers."""
