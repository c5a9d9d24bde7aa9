"""One try at one delivery. These run on threads of their own, and so leave the database alone."""
