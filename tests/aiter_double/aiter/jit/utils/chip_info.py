from ...double import gpu


def get_gfx_runtime():
    return gpu.arch
