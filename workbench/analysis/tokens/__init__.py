"""Analyses of the soft-token channel."""
