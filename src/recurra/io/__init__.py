"""Turns files and frames into tables of cells, and tables back into files."""
