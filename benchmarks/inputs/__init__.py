"""Inputs that several suites share: seeded arrays, chunked arrays and files."""
