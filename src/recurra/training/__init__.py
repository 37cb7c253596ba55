"""The training loop, its settings, ranks and checkpoints."""
