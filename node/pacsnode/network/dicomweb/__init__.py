"""The DICOMweb clients (PS3.18)."""
