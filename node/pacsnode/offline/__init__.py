"""Work that needs no running node: analysing a folder, phantoms, training and validation."""
