"""The submit form: what is typed, what can be picked, and what the planner says of it."""
