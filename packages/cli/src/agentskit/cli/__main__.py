"""Lets `python -m agentskit.cli` stand in for the command."""

from ._main import main

main(prog_name="agentskit")
