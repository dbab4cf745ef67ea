"""Calling models: URLs, vendors, their quirks, and the one HTTP client."""
