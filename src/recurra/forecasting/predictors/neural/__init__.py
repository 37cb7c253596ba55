"""The network that is trained on the user's data, and the simple rules that it corrects."""
