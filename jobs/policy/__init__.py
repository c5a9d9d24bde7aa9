"""What administrators grant to projects, and whether a job keeps within it."""
