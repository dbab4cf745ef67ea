"""The inference proxy: an agent's calls to a vendor, made with the server's key and recorded."""
