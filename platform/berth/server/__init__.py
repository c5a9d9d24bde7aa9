"""The web server: `worker` holds the connections, and `handler` runs Django for them."""
