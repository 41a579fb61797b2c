"""`python -m tirlint`."""

from tirlint.cli import main

main(prog_name="tirlint")
