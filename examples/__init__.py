"""Examples. Run them from the repository's root, as in `python -m examples.quantize_resnet`."""
