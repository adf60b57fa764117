"""Relax and Relay: each is written from our IR, and lifted into it, here."""
