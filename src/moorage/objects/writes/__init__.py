"""The bodies that Moorage sends to the API server."""
