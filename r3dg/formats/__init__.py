"""Reads tables, transcripts and corpora, and writes results as rows, subtitles, tiers and HTML pages."""
