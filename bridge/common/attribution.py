"""Attribution of errors to the plugin whose code raised them."""

import sys
from collections.abc import Callable
from functools import wraps
from traceback import walk_tb
from typing import Any

from bridge.common.errors import BridgeError, InternalError, PluginError
from bridge.common.signatures import unwrap_function


def get_plugin_file(definition: Any) -> str | None:
    """Return the file that defines a plugin's function or class, or None for a built-in one."""
    module_name = getattr(definition, "__module__", None) or ""
    if module_name.partition(".")[0] == "bridge":
        return None
    if code := getattr(unwrap_function(definition), "__code__", None):
        return str(code.co_filename)
    return getattr(sys.modules.get(module_name), "__file__", None) or module_name


def describe_plugin_function(role: str, function: Any, error: BaseException | None = None) -> str:
    """Format the name and file of `function`, with the plugin's last line in `error`."""
    file = get_plugin_file(function)
    frames = walk_tb(error.__traceback__ if error else None)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    location = f"{file}:{lines[-1]}" if lines else file
    return f"{role} {function.__name__!r} of plugin {location}"


def attribute_errors[**P, R](
    role: str, function: Callable[P, R], check_result: Callable[[Any], None] | None = None
) -> Callable[P, R]:
    """Wrap a plugin's `function` so that its errors name it. A built-in one is returned as is.

    `check_result` raises TypeError for an invalid return value.
    """
    if get_plugin_file(function) is None:
        return function

    @wraps(function)
    def call_plugin(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            result = function(*arguments, **keywords)
            if check_result:
                check_result(result)
            return result
        except MemoryError:
            raise
        except InternalError as error:  # from the builder of a branch or loop body
            cause = error.__cause__ or error
            raise _create_plugin_error(role, function, cause) from cause
        except BridgeError as error:  # keep the class: frontends catch some subclasses
            error.plugin = error.plugin or describe_plugin_function(role, function, error)
            raise
        except Exception as error:
            raise _create_plugin_error(role, function, error) from error

    return call_plugin


def _create_plugin_error(role: str, function: Any, cause: BaseException) -> PluginError:
    error = PluginError(f"{type(cause).__name__}: {str(cause).rstrip('.')}. Correct the plugin.")
    error.plugin = describe_plugin_function(role, function, cause)
    return error
