"""The DICOMweb clients (PS3.18). The node's own STOW-RS service is in `console/stow.py`."""
