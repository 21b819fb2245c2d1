"""The adapter channel: augmentation, bank training and the hypernetwork."""
