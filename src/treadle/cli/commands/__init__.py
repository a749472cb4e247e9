"""The commands, one file for each. `treadle.cli.program` lists them."""
