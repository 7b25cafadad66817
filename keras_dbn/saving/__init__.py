"""Files: whole writes, the saved format, exports and backups."""
