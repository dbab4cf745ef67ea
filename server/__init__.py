"""The HTTP server, the trace store and the command line."""
