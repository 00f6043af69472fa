"""ONNX Runtime as an oracle, and ONNX models."""
