"""The two ops that train one: a forward pass that saves what is needed, and a backward pass."""

from codegen.gradients.passes import Training, training

__all__ = ["Training", "training"]
