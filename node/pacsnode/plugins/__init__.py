"""The installed plugins, and the profiles that a site makes of them."""
