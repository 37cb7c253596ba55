"""The first pretrained network, whose weights are in the files that use it."""
