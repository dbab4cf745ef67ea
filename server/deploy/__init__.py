"""Running the server on other engines: Ray Serve, Modal and Docker."""
