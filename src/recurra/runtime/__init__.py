"""Takes a fitted model to production: loading, ONNX export and the drift monitor."""
