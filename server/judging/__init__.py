"""Scoring episodes against rubrics: in a rollout, or later from their traces."""
