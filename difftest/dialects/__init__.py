"""How a program is spelled in Relax and in Relay."""
