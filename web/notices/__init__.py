"""The page on which a user chooses their notices."""
