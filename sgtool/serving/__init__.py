"""The HTTP service. `server.serve` runs it, and needs the `serve` extra."""
