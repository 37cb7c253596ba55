"""From files and frames to regular series, and from those to batches of windows."""
