from .. import dtypes
from ..double import need, need_tensor, record


def rms_norm(input, weight, epsilon, use_model_sensitive_rmsnorm=0):
    record("rms_norm", locals())
    need_tensor("input", input, input.shape, dtypes.fp16, dtypes.bf16, dtypes.fp32)
    need_tensor("weight", weight, input.shape[-1:], input.dtype)
    need(input.numel(), "an empty grid cannot be launched")
    need(isinstance(epsilon, float), "epsilon must be a float")
    width, vectorised = input.shape[-1], input.ndim == 2 and input.element_size() == 2
    need(not (vectorised and width % 2 and width <= 8192), "a row runs over into the next")
    x = input.float()
    return (x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight).to(input.dtype)
