"""The evaluation tasks, and the protocols that say how predictions are matched and averaged."""

from dataclasses import dataclass

from sgtool.errors import SgtoolError, format_value, suggest_choices

# The ground truth that each task provides to a method, from most to least.
TASK_INPUTS = {
    "predicate": "boxes, labels and related pairs",
    "predcls": "boxes and labels",
    "sgcls": "boxes",
    "sgdet": "no ground truth",
    "phrase": "no ground truth",
}
DETECTION_TASKS = ("sgdet", "phrase")  # these score the same predictions
LABEL_PREDICTION_TASKS = ("sgcls", *DETECTION_TASKS)


@dataclass(frozen=True)
class Protocol:
    """The rules of a published evaluator.

    Attributes:
        one_to_one: A prediction hits at most one ground-truth relation.
        per_image: Recall is the mean of the images' recalls instead of all hits over all relations.
        all_predicates: Mean recall counts a predicate without ground-truth relations as zero.
        weighted_map: Open Images' weighted mean average precision is also reported.
        tasks: The default tasks.
        top: The default limits K on the relations per image.
        per_pair: The default limits k on the predicates per ordered pair; None is unlimited.
    """

    name: str
    one_to_one: bool = False
    per_image: bool = False
    all_predicates: bool = False
    weighted_map: bool = False
    tasks: tuple[str, ...] = ("predicate", "phrase", "sgdet")
    top: tuple[int, ...] = (50, 100)
    per_pair: tuple[int | None, ...] = (1, 10, 70)


_VG_TASKS, _VG_TOP = ("predcls", "sgcls", "sgdet"), (20, 50, 100)
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("vrd", one_to_one=True),
        Protocol("reldn"),
        Protocol("vg", per_image=True, all_predicates=True, tasks=_VG_TASKS, top=_VG_TOP, per_pair=(1, None)),
        Protocol("oi", weighted_map=True, tasks=_VG_TASKS, top=_VG_TOP, per_pair=(2,)),
    )
}


def get_protocol(name: str) -> Protocol:
    """Return the protocol called `name`, in any letter case, or raise `SgtoolError`."""
    if name.lower() not in PROTOCOLS:
        raise SgtoolError(f"`protocol={format_value(name)}` is unknown; {suggest_choices(name, PROTOCOLS)}")
    return PROTOCOLS[name.lower()]


def parse_task(name: str) -> str:
    """Return the task called `name`, in any letter case, or raise `SgtoolError`."""
    if name.lower() not in TASK_INPUTS:
        raise SgtoolError(f"`task={format_value(name)}` is unknown; {suggest_choices(name, TASK_INPUTS)}")
    return name.lower()


def get_inference_task(task: str) -> str:
    """Return the task that a method runs to be scored on `task`."""
    return "sgdet" if task in DETECTION_TASKS else task
