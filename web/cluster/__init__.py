"""The cluster map's pages."""
