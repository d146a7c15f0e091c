"""The report pages: how they are laid out, drawn and encoded."""
