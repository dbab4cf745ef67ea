"""The built-in environments: one plugin each, found by entry point."""
