"""Everything that deletes patient data: retention's removal of images, and the purge."""
