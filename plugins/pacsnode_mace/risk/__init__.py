"""A stored risk model, and what it says of a new patient."""
