"""A backup is a folder: the database, the generated secret key and the kept logs."""
