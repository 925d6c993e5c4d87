"""Named parts that load on first use, and that other packages extend through entry points."""

from importlib import import_module
from typing import Generic, TypeVar, cast

from tokstat.errors import TokstatError, describe
from tokstat.text import suggest

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, noun: str, group: str, builtin: dict[str, str]) -> None:
        """`builtin` maps names to `module:attribute`, as the entry points of `group` do."""
        self._noun, self._group, self._builtin = noun, group, builtin
        self._plugins: dict[str, str] | None = None

    def plugins(self) -> dict[str, str]:
        if self._plugins is None:
            from importlib.metadata import entry_points  # Scanning installed packages is slow.

            self._plugins = {point.name: point.value for point in entry_points(group=self._group)}
        return self._plugins

    def names(self) -> list[str]:
        return list(self._builtin | self.plugins())

    def load(self, name: str) -> T:
        target = self._builtin.get(name) or self.plugins().get(name)
        if target is None:
            known = self.names()
            raise TokstatError(
                f"unknown {self._noun} {name!r}.{suggest(name, known)} Choose from: {', '.join(known)}."
            )
        module, _, attribute = target.partition(":")
        try:
            return cast(T, getattr(import_module(module), attribute))
        except (ImportError, AttributeError) as error:
            raise TokstatError(
                f"the {self._noun} {name!r} does not load: {describe(error)}. Reinstall its package."
            ) from error
