"""Shows the reading options in the API reference: they join their functions only at import."""

import inspect

import griffe


class ReadOptions(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if func.docstring and "{options}" in func.docstring.value and "options" in func.parameters:
            function = griffe.dynamic_import(func.path)
            func.docstring.value = inspect.getdoc(function)
            del func.parameters["options"]
            for name, parameter in inspect.signature(function).parameters.items():
                if name not in func.parameters:
                    kind, default = griffe.ParameterKind.keyword_only, repr(parameter.default)
                    func.parameters.add(griffe.Parameter(name, kind=kind, default=default))
