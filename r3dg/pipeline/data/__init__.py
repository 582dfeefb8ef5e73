"""Users' tables and corpora coming in, and datasets going out."""
