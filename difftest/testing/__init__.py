"""What the pytest plugin does for other projects: it tests their passes and paths, and runs case files."""
