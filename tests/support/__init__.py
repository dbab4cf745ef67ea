"""Real servers and a scripted model, for tests and benchmarks."""
