"""The manual's examples, each taken from its page and run."""
