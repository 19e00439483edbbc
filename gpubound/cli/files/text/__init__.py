"""Layout detection and parsing for delimited text."""
