"""Simulated kubelets. They share no decision with the scheduler, so they can judge it."""
