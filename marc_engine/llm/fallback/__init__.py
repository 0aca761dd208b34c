"""The transformers back end: transformers' forward pass under the engine's scheduler and sampler."""
