"""Exports a network as a model file with ONNX graphs, in float32 or int8."""
