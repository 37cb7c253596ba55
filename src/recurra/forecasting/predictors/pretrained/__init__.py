"""The pretrained forecaster: statistics of the past, a recurrent network that weighs them, and its weights."""
