"""The pretrained network: what it reads of a series, its layers, its weights, and the predictor that runs it."""
