"""The two ops that train one: a forward pass that saves what is needed, and a backward pass.

Before:
    in  x: f32[T]
    out y: f32[T]
    kernel k {
      parallel i in T by 16 {
        axis j in i + 1 by 16
        y[i] = sum(j: exp(x[j]))
      }
    }
    grad x

After:
    kernel k_grad_x:
      parallel j in T by 16
      axis i in j .. T by 16
      grad_x[j] = sum(i: grad_y[i] * exp(x[j]))
"""

from codegen.gradients.passes import Training, training

__all__ = ["Training", "training"]
