"""Evaluating a model or a baseline, comparing runs, and auditing stored episodes."""
