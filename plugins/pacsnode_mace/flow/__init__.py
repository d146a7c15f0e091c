"""From rest and stress scans, or from another program's matrices, to polar maps of flow."""
