"""The settings that a chain's operators and sources ask for, for their own stages."""

import math
from collections.abc import Mapping

from ._plan import Stored
from ._stages import Input, Stage, numbers_partitions

BAD_RECORDS_MAX = "mayflow.bad.records.max"
MAP_LIMIT = "mapreduce.job.running.map.limit"
UNCUT = {"mayflow.map.handback": False, "mayflow.map.share": False, "mayflow.reduce.handback": False}
# Enough maps share a rate to reach it if a call takes this long. With more, each would get too little of it.
USUAL_CALL_SECONDS = 0.1


class StageSettings:
    def __init__(self, stages: list[Stage], given: Mapping[str, str], slots: int | None) -> None:
        """`given` are the client's, and `slots` those of the cluster, if they are known."""
        self._given = given
        self._slots = slots
        self._of_client = _number(given, BAD_RECORDS_MAX)
        # For each stage, the allowance of each source that its items come from.
        self._upstream: dict[Stage, dict[object, int]] = {}
        for stage in stages:
            self._upstream[stage] = {it: most for each in stage.inputs for it, most in self._allowances(each).items()}
        origins = (each.origin for stage in stages for each in stage.inputs)
        self._of_sources = sum(it.max_bad_records for it in origins if not isinstance(it, Stage))

    def of_job(self) -> dict[str, object]:
        return {BAD_RECORDS_MAX: self._of_client + self._of_sources} if self._of_sources else {}

    def of(self, stage: Stage) -> dict[str, object]:
        settings: dict[str, object] = {}
        if self._of_sources:
            is_covered = all(map(self._is_covered, stage.inputs))
            settings[BAD_RECORDS_MAX] = self.allowance_of(stage) if is_covered else self._of_client
        if numbers_partitions(stage.narrows()):
            settings |= UNCUT
        if calls := [it for each in stage.inputs for it in each.calls()]:
            # A second attempt, or a cut, would repeat calls.
            settings |= UNCUT | {"mapreduce.map.speculative": False}
        if wanted := [math.ceil(it.rate * USUAL_CALL_SECONDS / it.concurrency) for it in calls if it.rate]:
            settings[MAP_LIMIT] = min(filter(None, [*wanted, self._slots, _number(self._given, MAP_LIMIT)]))
        return settings

    def allowance_of(self, stage: Stage) -> int:
        return sum(self._upstream[stage].values())

    def _is_covered(self, each: Input) -> bool:
        may_set_aside = bool(each.calls()) if isinstance(each.origin, Stored) else each.may_set_aside()
        return may_set_aside and bool(self._allowances(each))

    def _allowances(self, each: Input) -> dict[object, int]:
        origin = each.origin
        if isinstance(origin, Stage):
            return self._upstream[origin]
        return {origin: origin.max_bad_records} if origin.max_bad_records else {}


def _number(settings: Mapping[str, str], name: str) -> int:
    try:
        return int(settings.get(name, 0))
    except ValueError:
        raise ValueError(f"{name} must be a whole number, not {settings[name]!r}") from None
