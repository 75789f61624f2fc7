"""The int8 path: a network as an ONNX graph with 8-bit matrix products."""
