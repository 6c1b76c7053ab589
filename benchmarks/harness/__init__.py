"""What the benchmarks share: installing and starting systems, submitting, and reporting."""
