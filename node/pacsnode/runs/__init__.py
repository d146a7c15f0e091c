"""The index's record of slots, runs, releases and models."""
