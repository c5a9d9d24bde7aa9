"""Jobs of a project with several clusters: at home if they can start there, else in the first that can start them."""
