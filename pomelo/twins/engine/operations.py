"""Operations: typed functions, each written once, that serve a REST route and an MCP tool alike."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, create_model

from pomelo.twins.engine.db import Db
from pomelo.twins.engine.routing import Router
from pomelo.twins.engine.wire import Dialect, Json, Problem, Refusal, Reply, Request

F = TypeVar("F", bound=Callable[..., Any])

_PROBLEMS = {"missing": Problem.MISSING, "extra_forbidden": Problem.UNKNOWN}
_EMPTY: tuple[Any, ...] = ("", [], {})


def _not_implemented(argument: str | None) -> Refusal:
    return Refusal(Problem.UNSUPPORTED, f"The twin does not implement `{argument}` here", argument)


def _refuse_if_set(value: Any, info: ValidationInfo) -> Any:
    if value:
        raise _not_implemented(info.field_name)
    return value


# Annotates an argument that is advertised because the service has it. Anything but false or empty
# is a 501.
Lacked = AfterValidator(_refuse_if_set)


@dataclass(slots=True)
class Call:
    """One use of an operation.

    `arguments` are as the caller sent them; `url` is the twin's REST base.
    """

    db: Db
    url: str
    request: Request
    arguments: Json
    now: float
    operation: "Operation"
    over_mcp: bool = False


class Scope:
    """Arguments that many operations share, such as a repository or a page.

    A parameter annotated with a subclass receives an instance, and the parameters of the subclass's
    `__init__` become the operation's own. They may in turn be a `Call` or other scopes.
    """


@dataclass
class Operation:
    """A function of a twin, with the routes that lead to it.

    One that only `reads` changes nothing.
    """

    name: str
    function: Callable[..., Any]
    routes: Sequence[str]
    status: int
    reads: bool

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return {parameter.name: parameter for parameter in _flattened(self.function)}

    @cached_property
    def model(self) -> type[BaseModel]:
        """The model that validates the operation's arguments."""
        fields: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[name] = (parameter.annotation, default)
        return create_model(self.name, __config__=ConfigDict(coerce_numbers_to_str=True), **fields)

    def run(self, call: Call, dialect: Dialect) -> Reply:
        """Validate the call's arguments, and run the function.

        A null argument counts as left out; `call.arguments` still tells the two apart.
        """
        given = {name: value for name, value in call.arguments.items() if value is not None}
        for name in sorted(given.keys() - self.parameters.keys()):
            lacked = dialect.lacks(self.name, name)
            if lacked and given[name] not in _EMPTY:
                raise _not_implemented(name)
            if dialect.refuses_unknown_arguments and not lacked:
                raise Refusal(Problem.UNKNOWN, f"Received unknown parameter: {name}", name)
        try:
            values = vars(self.model.model_validate(given))
        except ValidationError as error:
            first = error.errors()[0]
            problem = _PROBLEMS.get(first["type"], Problem.INVALID)
            param = str(first["loc"][0])
            raise Refusal(problem, f"{'.'.join(map(str, first['loc']))}: {first['msg']}", param) from None
        result = _invoke(self.function, call, values)
        if isinstance(result, Reply):
            return result
        return Reply(result, self.status)


@dataclass
class Tool:
    """An MCP tool. With several operations, its `method` argument picks one."""

    name: str
    operations: dict[str, Operation]
    description: str
    renames: dict[str, str] = field(default_factory=dict)
    requires: Sequence[str] = ()

    @classmethod
    def of(cls, operation: Operation) -> "Tool":
        return cls(operation.name, {"": operation}, "")

    def covers(self, operation: str | None, arguments: Json) -> bool:
        """Return whether a call of that operation, over REST or as another tool, does what this tool does."""
        own = any(operation == candidate.name for candidate in self.operations.values())
        return own and all(arguments.get(key) for key in self.requires)


class Api:
    """A service's operations.

    `renames` map argument names of all its tools to those of the operations.
    """

    def __init__(self, **renames: str) -> None:
        self.renames = renames
        self.router: Router[Operation] = Router()
        self.operations: dict[str, Operation] = {}
        self.tools: dict[str, Tool] = {}

    def operation(
        self, *routes: str, name: str = "", status: int = 200, tool: bool = True, reads: bool | None = None
    ) -> Callable[[F], F]:
        """Serve the function at routes like "GET /things/{id}", and as a tool of the same name.

        Its docstring is the tool's description. It only reads if its first route is a GET.
        """

        def register(function: F) -> F:
            only_reads = routes[0].startswith("GET ") if reads is None else reads
            operation = Operation(name or function.__name__, function, routes, status, only_reads)
            numbers = {key for key, parameter in operation.parameters.items() if parameter.annotation is int}
            for route in routes:
                method, template = route.split()
                self.router.add(method, template, operation, numbers)
            self.operations[operation.name] = operation
            if tool:
                self.alias(operation.name, operation.name)
            return function

        return register

    def tool(self, operation: str = "", /, *, name: str = "", **renames: str) -> Callable[[F], F]:
        """Serve the function as a tool that has other arguments or defaults than the operation's routes.

        The tool has the function's name unless `name` is given. Its calls count as calls of
        `operation`, which by default is the one with the tool's name.
        """

        def register(function: F) -> F:
            tool = name or function.__name__
            target = self.operations[operation or tool]
            variant = Operation(target.name, function, (), target.status, target.reads)
            self.tools[tool] = Tool(tool, {"": variant}, inspect.getdoc(function) or "", self.renames | renames)
            return function

        return register

    def alias(self, tool: str, operation: str, /, *, requires: Sequence[str] = (), **renames: str) -> None:
        """Add another tool for an operation.

        `renames` map its argument names to the operation's.
        """
        target = self.operations[operation]
        description = inspect.getdoc(target.function) or ""
        self.tools[tool] = Tool(tool, {"": target}, description, self.renames | renames, requires)

    def switch(self, tool: str, description: str, /, **methods: str) -> None:
        """Add a tool whose `method` argument picks one of several tools or operations."""
        operations = {method: self._as_tool(name) for method, name in methods.items()}
        self.tools[tool] = Tool(tool, operations, description, self.renames)

    def _as_tool(self, name: str) -> Operation:
        if name in self.tools:
            return self.tools[name].operations[""]
        return self.operations[name]

    @cached_property
    def actions(self) -> dict[str, Tool]:
        """Everything that a sentence or a fault may call by name, in lower case."""
        operations = {name: Tool.of(operation) for name, operation in self.operations.items()}
        return {name.lower(): tool for name, tool in (operations | self.tools).items()}


@cache
def _signature(target: Callable[..., Any]) -> list[tuple[inspect.Parameter, bool]]:
    """Return each parameter of `target`, and whether it is annotated with a `Scope`."""
    parameters = inspect.signature(target, eval_str=True).parameters.values()
    return [(p, inspect.isclass(p.annotation) and issubclass(p.annotation, Scope)) for p in parameters]


def _flattened(target: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """Yield the parameters that a caller gives: those of `target`, and those of its scopes."""
    for parameter, is_scope in _signature(target):
        if is_scope:
            yield from _flattened(parameter.annotation)
        elif parameter.annotation is not Call:
            yield parameter


def _invoke(target: Callable[..., Any], call: Call, values: Json) -> Any:
    """Call `target` with the call, its scopes and the validated values that it asks for."""
    arguments = []
    for parameter, is_scope in _signature(target):
        if is_scope:
            arguments.append(_invoke(parameter.annotation, call, values))
        elif parameter.annotation is Call:
            arguments.append(call)
        else:
            arguments.append(values[parameter.name])
    return target(*arguments)
