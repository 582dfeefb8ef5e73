"""Pictures to tracks of faces, their features, and which of them talks."""
