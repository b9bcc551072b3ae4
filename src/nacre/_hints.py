"""What the modules that every start loads use of `typing`, which takes a twelfth off a start.

mypy sees the real names. At run time `typing` is not loaded, and a named tuple's class is made with
no check of its annotations, and one compiled constructor for each number of fields.
"""

__all__ = ["TYPE_CHECKING", "Any", "BinaryIO", "NamedTuple", "NoReturn", "Protocol"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, NamedTuple, NoReturn, Protocol
else:
    from _collections import _tuplegetter
    from collections.abc import Iterable
    from functools import cache
    from types import CodeType, FunctionType

    Any = BinaryIO = NoReturn = Protocol = object
    _SCOPE = {"new": tuple.__new__}

    @cache
    def _constructor(count: int) -> CodeType:
        names = "".join(f"_{number}," for number in range(count))
        return eval(f"lambda _cls, {names}: new(_cls, ({names}))").__code__

    class _Maker(type):
        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> type:
            if getattr(bases[0], "_fields", None):  # a named tuple's subclass adds no field
                return super().__new__(cls, name, bases, body)
            made = super().__new__(cls, name, bases, body | {"__slots__": ()})
            fields = made._fields = made.__match_args__ = tuple(made.__annotations__)
            defaults = made._field_defaults = {key: body[key] for key in fields if key in body}
            code = _constructor(len(fields)).replace(co_varnames=("_cls", *fields))
            made.__new__ = FunctionType(code, _SCOPE, name, tuple(defaults.values()))
            for index, field in enumerate(fields):
                setattr(made, field, _tuplegetter(index, None))
            return made

    class NamedTuple(tuple, metaclass=_Maker):
        @classmethod
        def _make(cls, values: Iterable[object]) -> tuple:
            return cls(*values)

        def _replace(self, /, **changes: object) -> tuple:
            changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
            if changes:
                raise ValueError(f"no such field: {', '.join(changes)}")
            return changed

        def _asdict(self) -> dict[str, object]:
            return dict(zip(self._fields, self, strict=True))

        def __repr__(self) -> str:
            fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
            return f"{type(self).__name__}({fields})"

        def __getnewargs__(self) -> tuple[object, ...]:
            return tuple(self)
