"""Known bugs: their entries, which install has them, and steering round them."""
