"""The ONNX target: a writer, and a back end that runs its files on ONNX Runtime."""
