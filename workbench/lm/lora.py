"""A low-rank adapter, and the base model that it was made for."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from workbench.lm.factors import Factors, LowRank


@dataclass(frozen=True)
class Base:
    """The model that an adapter was made for, as far as that is known."""

    name: str = ""
    checkpoint: str = ""


@dataclass(frozen=True, eq=False)
class Adapter:
    """A LoRA adapter, which is a low-rank update to some of a model's linear layers.

    Get one from a bank or from `wb.adapters.merge`, and apply it by putting it among the `adapters`
    of a `wb.Row`. Its numbers are read only when they are needed.

    Attributes:
        id: Its name in the bank, which is usually the id of its passage.
        weight: The factor by which its whole update is multiplied.
    """

    id: str
    _key: str = field(repr=False)
    _read: Callable[[Collection[str] | None], Factors] = field(repr=False)
    _base: Base = field(default=Base(), repr=False)
    weight: float = 1.0

    @classmethod
    def _holding(cls, name: str, key: str, factors: Factors, base: Base) -> "Adapter":
        def read(modules: Collection[str] | None) -> Factors:
            return factors if modules is None else {m: factors[m] for m in factors if m in modules}

        return cls(name, key, read, base)

    def factors(self, modules: Collection[str] | None = None) -> dict[str, LowRank]:
        """Read the adapter's updates.

        Args:
            modules: The names of the layers to read. By default, all that it updates.

        Returns:
            A dict from each layer's name to its `LowRank` update, whose `scale` includes `weight`.

        Example:
            >>> bank = wb.parameterize(lm, [wb.Passage("emma", "Austen wrote Emma.")], steps=2)
            >>> updates = bank["emma"].factors()
            >>> {name: (one.scale * one.b @ one.a).norm() for name, one in updates.items()}
        """
        return {
            module: update._replace(scale=update.scale * self.weight)
            for module, update in self._read(modules).items()
        }

    def _identity(self) -> tuple[str, float]:
        return self._key, self.weight

    def _described(self) -> str:
        return f"Adapter {self.id} {self._key} times {self.weight}"

    def scaled(self, weight: float) -> "Adapter":
        """Make the adapter weaker or stronger.

        Args:
            weight: The factor for its update. A negative one subtracts the update.

        Returns:
            A new `Adapter`. This one is not changed.
        """
        return replace(self, weight=self.weight * weight)
