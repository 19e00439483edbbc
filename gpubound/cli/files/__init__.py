"""Input and output files of the commands."""
