from ...double import gpu


def get_gfx_runtime():
    return gpu.arch


def get_gfx():
    return gpu.arch
