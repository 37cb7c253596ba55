"""The file format of models, streams and checkpoints."""
