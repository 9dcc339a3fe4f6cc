"""The softmax over each segment."""
