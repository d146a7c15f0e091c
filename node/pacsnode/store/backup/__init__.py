"""Backing a store up, restoring it, and saving what is left of a damaged index."""
