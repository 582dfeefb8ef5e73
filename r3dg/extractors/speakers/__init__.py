"""Speaker diarization: segments speech, embeds and clusters the segments, and assigns words to speakers."""
