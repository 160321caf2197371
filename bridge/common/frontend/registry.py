"""The table of a frontend's converters. A converter's signature is its operator's schema."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, ForwardRef, Union, get_args, get_origin

from bridge.common.attribution import attribute_errors, describe_plugin_function, get_plugin_file
from bridge.common.errors import (
    BridgeError,
    SourceLocation,
    UnsupportedOp,
    UnsupportedOpsError,
    escape_text,
    format_names,
)
from bridge.common.signatures import (
    expand_alias,
    get_keyword_only_names,
    get_positional_counts,
    get_positional_name,
    resolve_annotations,
    unwrap_function,
)


class Converter:
    """Operands are positional parameters and attributes are keyword-only ones.

    A trailing underscore escapes an attribute name that Python reserves (`lambda_`).
    """

    def __init__(self, function: Callable[..., Any], since: int, traits: dict[str, Any]) -> None:
        self.function = function
        self.since = since  # the first operator version that this converter implements
        self.traits = traits  # frontend-specific data, such as the names of outputs
        self._call = attribute_errors("converter", function, self._check_results)

    @cached_property
    def operands(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[: code.co_argcount]

    @cached_property
    def operand_counts(self) -> range:
        return get_positional_counts(self.function)

    @cached_property
    def attributes(self) -> dict[str, str]:
        """Each attribute's name in the file, with the name of its parameter."""
        keywords = get_keyword_only_names(self.function)
        return {keyword.removesuffix("_"): keyword for keyword in keywords}

    @cached_property
    def required(self) -> frozenset[str]:
        defaults = self.function.__kwdefaults__ or {}
        return frozenset(
            name for name, keyword in self.attributes.items() if keyword not in defaults
        )

    def bind_attributes(
        self, attributes: Mapping[str, Any], ignored: Container[str] = ()
    ) -> dict[str, Any]:
        """Validate a node's attributes, and key them by parameter. Skip `ignored` ones."""
        parameters = self.attributes
        keywords = {
            parameters[name]: value for name, value in attributes.items() if name in parameters
        }
        if len(keywords) < len(attributes):
            unknown = [
                name for name in attributes if name not in parameters and name not in ignored
            ]
            if unknown:
                raise self._create_signature_error(
                    f"unknown attribute {format_names(unknown)}, which might change the result "
                    f"(known: {format_names(parameters, 30)})",
                    hint=". Export the model without it.",
                )
        if not self.required <= attributes.keys():
            missing = format_names(sorted(self.required - attributes.keys()))
            raise self._create_signature_error(f"attribute {missing} is missing")
        return keywords

    def __call__(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        """Translate one node, and return its results."""
        if self.is_plugin:
            operands = self._fill_omitted_inputs(operands)
        if len(operands) not in self.operand_counts:
            raise self._create_signature_error(
                f"the node has {len(operands)} inputs, "
                f"but the operator takes {format_names(self.operands)}"
            )
        results = self._call(*operands, **keywords)
        if results is None:
            return ()
        return results if type(results) in (tuple, list) else (results,)

    @cached_property
    def is_plugin(self) -> bool:
        return get_plugin_file(self.function) is not None

    def check_omitted_inputs(self, operands: Sequence[Any]) -> None:
        """Reject an operand that is None, unless its parameter is optional."""
        for index, operand in enumerate(operands):
            if operand is None and not self._is_optional(index):
                name = f" ({self.operands[index]!r})" if index < len(self.operands) else ""
                raise self._create_signature_error(f"required input {index}{name} is left out")

    def check_result_count(self, actual_count: int, expected_count: int) -> None:
        """Reject a plugin's converter that returned fewer results than the node has outputs."""
        if self.is_plugin and actual_count < expected_count:
            raise self._create_signature_error(
                f"the node has {expected_count} outputs, but the converter returned {actual_count}"
            )

    def _is_optional(self, index: int) -> bool:
        """Whether the annotation allows None. A plugin may also give a default or no annotation."""
        name = get_positional_name(self.function, index)
        if name is None:
            return False
        annotation = self._annotations.get(name, Any)
        if not self.is_plugin:
            return _has_none_member(annotation)
        has_default = self.operand_counts.start <= index < len(self.operands)
        return has_default or annotation is Any or _has_none_member(annotation)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return resolve_annotations(unwrap_function(self.function))

    def _fill_omitted_inputs(self, operands: Sequence[Any]) -> list[Any]:
        """Give each omitted operand, trailing ones included, its parameter's default or None."""
        trailing_indices = range(len(operands), self.operand_counts.start)
        if all(map(self._is_optional, trailing_indices)):
            operands = [*operands, *[None] * len(trailing_indices)]
        defaults = dict(enumerate(self.function.__defaults__ or (), self.operand_counts.start))
        return [defaults.get(index) if x is None else x for index, x in enumerate(operands)]

    def _check_results(self, results: Any) -> None:
        """Reject a plugin's result that is not an IR value, such as an array or a number."""
        pending = [] if results is None else [results]
        while pending:
            result = pending.pop()
            if type(result) in (tuple, list):
                pending += [item for item in result if item is not None]
            elif get_plugin_file(type(result)) is not None:
                raise TypeError(f"expected Value results, got {type(result).__name__}")

    def _create_signature_error(
        self, message: str, hint: str = "; export the model again."
    ) -> BridgeError:
        """Create the error for a node that does not match the converter's signature."""
        if not self.is_plugin:
            return BridgeError(message + hint)
        error = BridgeError(f"{message}. Compare the node with the converter's signature.")
        error.plugin = describe_plugin_function("converter", self.function)
        return error


def _has_none_member(annotation: Any) -> bool:
    annotation = expand_alias(annotation)
    if isinstance(annotation, ForwardRef):  # unresolvable, so only its source is available
        return any(word in annotation.__forward_arg__ for word in ("None", "Optional", "Any"))
    if get_origin(annotation) is Union:
        return any(map(_has_none_member, get_args(annotation)))
    return annotation is None or annotation is type(None)


def parse_choice[T](attribute: str, value: str, choices: Mapping[str, T]) -> T:
    """Look up the string `value` of `attribute` in `choices`."""
    if value not in choices:
        raise BridgeError(
            f"{attribute} is {value!r}, but must be one of {format_names(choices)}; "
            "export the model again."
        )
    return choices[value]


class ConverterRegistry:
    """The converters of one framework, by operator name and version."""

    def __init__(self, framework: str) -> None:
        self.framework = framework
        self.converters: dict[str, list[Converter]] = {}  # newest version first
        self.unsupported_hints: dict[str, str] = {}
        self._deferred: list[str] = []

    def defer(self, package: str, modules: Iterable[str]) -> None:
        """Add converter modules, most used first. `find` imports only as many as it needs."""
        self._deferred += [f"{package}.{module}" for module in modules]

    def complete(self) -> ConverterRegistry:
        """Import every deferred module, as listing or replacing converters needs."""
        while self._deferred:
            self._import_next()
        return self

    def _import_next(self) -> None:
        for module in self._deferred[:1]:  # another thread may be importing the same one
            import_module(module)
            self._deferred = [other for other in self._deferred if other != module]

    def converts[Function: Callable[..., Any]](
        self, *names: str, since: int = 0, **traits: Any
    ) -> Callable[[Function], Function]:
        """Register a converter. A later one for the same name and version replaces it."""

        def register(function: Function) -> Function:
            converter = Converter(function, since, traits)
            for name in names:
                others = [c for c in self.converters.get(name, ()) if c.since != since]
                self.converters[name] = sorted([converter, *others], key=lambda c: -c.since)
            return function

        return register

    def mark_unsupported(self, *names: str, hint: str) -> None:
        """Record operators that are unsupported by design, with a `hint` for the user."""
        self.unsupported_hints.update(dict.fromkeys(names, hint))

    def find(self, name: str, version: int = 0) -> Converter | None:
        while self._deferred and name not in self.converters:
            self._import_next()
        for converter in self.converters.get(name, ()):
            if converter.since <= version:
                return converter
        return None

    def create_unsupported_error(
        self, nodes: Iterable[SourceLocation], boundary_hint: str = ""
    ) -> UnsupportedOpsError:
        """Create one error for all `nodes` without a converter. `boundary_hint` is optional."""
        names: dict[str, list[str]] = {}
        for node in nodes:
            names.setdefault(node.op, []).append(node.name)
        ops = tuple(
            UnsupportedOp(op, len(node_names), node_names[0], self.unsupported_hints.get(op, ""))
            for op, node_names in sorted(names.items())
        )
        lines = [f"the model uses {self.framework} operators that are not supported:"]
        for op, uses, example, hint in ops:
            count = f"{uses} node{'s' * (uses > 1)}"
            lines.append(f"  {escape_text(op)}: {count}, such as {example!r}. {hint}".rstrip())
        lines.append(boundary_hint or "Exclude them with inputs= or outputs= (--input, --output).")
        lines.append("A plugin can add an operator (--plugin FILE; see docs/extending.md).")
        return UnsupportedOpsError("\n".join(lines), ops)
