"""Option declarations and parsing that several commands share."""

from collections import Counter
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from sgtool.errors import SgtoolError

# Options of the commands that load a model.
Model = Annotated[str | None, Option(help="default, vrd, or a directory that `train` wrote.")]
Objects = Annotated[str | None, Option(help='Object classes to detect, as free text: "forklift,pallet".')]
AddObjects = Annotated[str | None, Option(help="Object classes to add to the model's own.")]
Predicates = Annotated[str | None, Option(help='Predicates to report, as free text: "ride,wear".')]
Detail = Annotated[int | None, Option(help="Patches per image, 64 to 576; more is slower and finer.")]
RelationHead = Annotated[
    str | None, Option(metavar="MODULE:CLASS", help="Import the head that the model was trained with.")
]
Top = Annotated[int, Option(min=0, help="Maximum relations per image.")]
MinScore = Annotated[
    float | None, Option(min=0, max=1, help="Minimum score of a relation; by default the model's.")
]
MinObjectScore = Annotated[
    float | None, Option(min=0, max=1, help="Minimum score of an object; by default the model's.")
]


class SingleValueCommand(TyperCommand):
    """Rejects a repeated single-value option, of which the parser would keep only the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parsed_options = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parsed_options).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise SgtoolError(f"{option.opts[0]} is given {count} times; run the command once for each")
        return super().parse_args(ctx, args)
