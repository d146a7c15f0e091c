"""Receiving instances: each is stored as a file and entered in the index."""
