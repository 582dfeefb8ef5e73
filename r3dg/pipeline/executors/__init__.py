"""Where a batch's files are worked on: in processes here, or on a Ray cluster."""
