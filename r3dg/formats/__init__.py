"""Files in (tables, transcripts, corpora) and out (rows, subtitles, tiers, the report)."""
