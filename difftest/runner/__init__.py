"""Installs, worker processes, and checking a case on them."""
