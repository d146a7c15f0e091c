"""The DICOMweb clients (PS3.18). The STOW-RS service is in `console/stow_server.py`."""
