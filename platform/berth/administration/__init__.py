"""API routes for what the admin pages can do beyond the site file."""
