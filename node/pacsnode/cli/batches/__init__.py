"""The commands that make a batch of studies, follow it and show it."""
