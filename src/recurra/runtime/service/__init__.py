"""What `recurra stream` and `recurra serve` share: a model's stream, fed with rows and kept on the disk."""
