"""The exact token lengths of a training dataset, as the model will see them."""
