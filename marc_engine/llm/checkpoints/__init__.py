"""The formats in which models are published. Each reader gives floats or a `Quantized`, by tensor name."""
