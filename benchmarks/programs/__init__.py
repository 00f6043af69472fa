"""Published programs that were written for ONNX Runtime, raced unchanged on both."""
