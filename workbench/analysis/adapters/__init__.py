"""Analyses of the adapter channel."""
