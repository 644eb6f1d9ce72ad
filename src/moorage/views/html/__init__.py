"""Pages for a browser: saved as one file, or served live."""
