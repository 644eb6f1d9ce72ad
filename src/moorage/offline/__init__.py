"""The driver for files: manifests in, a plan out."""
