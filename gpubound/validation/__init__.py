"""Reading and validating arrays, tables and labels, and preparing them for a backend."""
