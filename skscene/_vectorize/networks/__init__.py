"""Pretrained networks on ONNX Runtime. The extra `network` is imported only when one is used."""
