"""What each op means: its type rule, its reference value, and how to draw a call of it."""
