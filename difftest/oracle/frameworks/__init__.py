"""The reference of a model's ops, which is their own framework."""
