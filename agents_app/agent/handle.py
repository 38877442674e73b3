from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar, cast

from agents_app.models.conversation import Address
from agents_app.runtime.definitions.agents import AgentLike

T = TypeVar("T")


class newer_property(Generic[T]):
    """A property that gives way to an instance's attribute, since an older agent may assign to its name."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return cast(T, self) if instance is None else self._read(instance)


class Handle:
    """The base of `Agent`'s mixins. It identifies the conversation that they act on."""

    slug: ClassVar[str]
    """The agent's name in addresses and rows. By default, the class's name in kebab case."""
    name: str

    @property
    def _address(self) -> Address:
        return Address(self.slug, self.name)

    @property
    def _agent(self) -> AgentLike:
        return cast(AgentLike, self)
