"""Weighted criteria and the LLM judge."""
