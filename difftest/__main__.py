"""`python -m difftest` is the `difftest` command."""

from difftest.cli.main import main

main()
