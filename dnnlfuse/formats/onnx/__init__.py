"""ONNX files. The modules here need the `onnx` package, so they are imported only when it is used."""
