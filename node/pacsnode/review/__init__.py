"""What a person can see of a stored study, add to it and decide about it."""
