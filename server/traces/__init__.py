"""The trace database: what is recorded, how it is written and how it is read."""
