"""Spares Triton's interpreter the work that changes no result, which is most of its time."""

import dataclasses
from functools import cached_property

import numpy as np
import triton.language as tl
from triton.runtime import interpreter


def take():
    builder = interpreter.interpreter_builder
    # It checks each integer operation for overflow, and without `debug` drops the answer.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    _patch_once_a_launch()
    _type_tuples_on_demand()
    _reduce_whole_tiles()
    _rewrite_each_source_once()
    interpreter._get_np_dtype = _remembered(interpreter._get_np_dtype)


def _remembered(numpy_type):
    """It builds its table anew for each operation."""
    known = {}

    def remembered(type):
        if (name := type.scalar.name) not in known:
            known[name] = numpy_type(type)
        return known[name]

    return remembered


def _rewrite_each_source_once():
    """Most files hold the same device functions. A traceback may give the first file's lines."""
    rewriter, trees = interpreter.FunctionRewriter, {}
    transform = rewriter._transform_ast

    def transformed(self, source):
        if source not in trees:
            trees[source] = transform(self, source)
        return trees[source]

    rewriter._transform_ast = transformed
    rewriter._get_jit_fn_file_line = lambda self: (
        self.fn.__code__.co_filename,
        self.fn.__code__.co_firstlineno + 1,
    )


def _reduce_whole_tiles():
    """Helion's maximum and minimum would be taken one element at a time."""
    singly = interpreter.ReduceOps.generic_reduce
    whole = {"_maximum_propagate_nan": np.max, "_minimum_propagate_nan": np.min}

    def reduce(self, tiles):
        function = whole.get(self.combine_fn.fn.__name__)
        return self.min_max(tiles[0], function) if function else singly(self, tiles)

    interpreter.ReduceOps.generic_reduce = reduce


def _patch_once_a_launch():
    """Each call of a device function would patch the whole language again."""
    launch, patched = interpreter.GridExecutor.__call__, set()

    def launch_afresh(self, *args, **kwargs):
        patched.clear()
        return launch(self, *args, **kwargs)

    def call(self, *args, **kwargs):
        if self.fn.__module__ not in patched:
            patched.add(self.fn.__module__)
            interpreter._patch_lang(self.fn)
        return self.rewrite()(*args, **kwargs)

    interpreter.GridExecutor.__call__ = launch_afresh
    interpreter.InterpretedFunction.__call__ = call


def _type_tuples_on_demand():
    """Every shape of every tile is such a tuple, and its type is seldom asked for."""
    eager = tl.tuple.__init__

    def lazy(self, args, type=None):
        if type is None:
            self.values = list(args)
        else:
            eager(self, args, type)

    tl.tuple.__init__ = lazy
    tl.tuple.type = cached_property(lambda self: tl.core._type_for_tuple_values(self.values))
    tl.tuple.type.__set_name__(tl.tuple, "type")
