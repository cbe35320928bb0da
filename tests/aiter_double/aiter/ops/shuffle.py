from ..double import need, record


def shuffle_weight(
    x, layout=(16, 16), use_int4=False, is_guinterleave=False, gate_up=False, pad_k_to=0
):
    record("shuffle_weight", locals())
    need(layout == (16, 16), "the 16-bit kernels read this layout only")
    need(not (use_int4 or is_guinterleave or gate_up or pad_k_to), "these are for other types")
    need(x.is_contiguous() and x.element_size() == 2, "x must be contiguous and of 16 bits")
    rows, columns = x.shape[-2:]
    need(rows % 16 == 0 and columns % 32 == 0, f"cannot shuffle {rows} by {columns}")
    blocks = x.view(-1, rows // 16, 16, columns // 8, 8)
    result = blocks.transpose(2, 3).contiguous().view(x.shape)
    result.is_shuffled = True
    return result


def unshuffle(x):
    need(getattr(x, "is_shuffled", False), "the weights were not shuffled")
    rows, columns = x.shape[-2:]
    return x.view(-1, rows // 16, columns // 8, 16, 8).transpose(2, 3).reshape(x.shape)
