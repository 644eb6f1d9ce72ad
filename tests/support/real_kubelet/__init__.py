"""Real kubelets without privileges, on made-up hardware, with a stub in place of the container runtime."""
