"""Reads off what programs rely on. A release's `surface.json` holds what this gave for it."""

import argparse
import ast
import importlib
import inspect
import io
import json
from contextlib import redirect_stdout

import codegen
from codegen.cli import main

COMMANDS = ("generate", "verify", "bench", "tune", "explain", "diff", "new")


def flags(command):
    """Each flag, and each positional argument by its place."""
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"codegen.cli.{command}").configure(parser)
    positional = [action for action in parser._actions if not action.option_strings]
    return {
        name: {
            "form": f"{type(action).__name__} nargs={action.nargs} default={action.default}",
            "choices": action.choices and sorted(action.choices),
        }
        for action in parser._actions
        for name in action.option_strings or [str(positional.index(action))]
    }


def explain_keys(*words):
    with redirect_stdout(io.StringIO()) as out:
        assert main(["explain", "--json", *map(str, words)]) == 0
    return set(key_paths(json.loads(out.getvalue())))


def key_paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")


def api():
    found = {name: getattr(codegen, name) for name in codegen.__all__}
    return {
        name: [
            str(parameter.replace(annotation=parameter.empty))
            for parameter in inspect.signature(value).parameters.values()
        ]
        for name, value in found.items()
    }


def signatures(build):
    """The parameters of each function that a generated file offers, as `file:function`."""
    offered = (build.op.name, f"{build.op.name}_", "prepare", "custom_kernel")
    return {
        f"{file}:{node.name}": _parameters(node.args)
        for file, text in build.files.items()
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef) and node.name in offered
    }


def _parameters(arguments):
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(arguments).split(", ")
