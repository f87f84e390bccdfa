"""Maps the setting `relation_head` to a class. A checkpoint alone never causes an import outside sgtool."""

import importlib
import pkgutil
from collections.abc import Callable

from sgtool.errors import SgtoolError, format_value, suggest_choices
from sgtool.models import relation_heads
from sgtool.models.config import ModelConfig
from sgtool.models.relation_heads.base import RelationHead

_RELATION_HEADS: dict[str, type[RelationHead]] = {}


def register_relation_head[H: type[RelationHead]](name: str) -> Callable[[H], H]:
    """Return a class decorator that makes the head available as `relation_head=name`.

    The decorator raises SgtoolError if another class has that name. A class may be redefined or reloaded.
    """

    def register(head_class: H) -> H:
        existing = _format_reference(_RELATION_HEADS.get(name, head_class))
        added = _format_reference(head_class)
        if existing != added:
            raise SgtoolError(
                f"relation head {name!r}: is registered by both {existing} and {added}; rename one of them"
            )
        _RELATION_HEADS[name] = head_class
        return head_class

    return register


def import_relation_head(reference: str) -> type[RelationHead]:
    """Import the class that the caller named as "module:Class", and register it under that name.

    Raises:
        SgtoolError: The import fails, or the object is not a subclass of `RelationHead`.
    """
    try:
        head_class = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise SgtoolError(
            f"relation head {format_value(reference)}: cannot be imported ({error}); "
            "give module:Class, with the module installed or on PYTHONPATH"
        ) from None
    if not (isinstance(head_class, type) and issubclass(head_class, RelationHead)):
        raise SgtoolError(
            f"relation head {reference!r}: is not a subclass of {RelationHead.__module__}.RelationHead"
        )
    return register_relation_head(reference)(head_class)


def get_relation_head_class(name: str) -> type[RelationHead]:
    """Return a registered head. Every module of this package is searched.

    Raises:
        SgtoolError: No head has that name, or it is a "module:Class" that was not imported explicitly.
    """
    if name not in _RELATION_HEADS:
        for module in pkgutil.iter_modules(relation_heads.__path__):
            importlib.import_module(f"{relation_heads.__name__}.{module.name}")
    if name in _RELATION_HEADS:
        return _RELATION_HEADS[name]
    if ":" in name:
        raise SgtoolError(
            f"the model's relation head is code outside sgtool; to import it, pass `relation_head={name!r}`"
        )
    raise SgtoolError(f"there is no relation head {name!r}; {suggest_choices(name, _RELATION_HEADS)}")


def create_relation_head(config: ModelConfig) -> RelationHead:
    """Return the untrained head that `config` describes. Raises as `get_relation_head_class`."""
    return get_relation_head_class(config.relations.relation_head)(config)


def _format_reference(head_class: type) -> str:
    return f"{head_class.__module__}:{head_class.__qualname__}"
