"""Data files: the example configuration, and in `vendors/` how each vendor names its series."""
