"""From measured studies and their outcomes to a validated model."""
