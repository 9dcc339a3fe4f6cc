"""One module for each suite. ``benchmarks.harness.model`` says what a suite declares."""
