"""The HTML pages in a real browser. This is a package so that its `conftest` does not hide the one above it."""
