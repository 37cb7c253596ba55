"""The regression of format 2 files, as far as they need it in order to forecast."""
