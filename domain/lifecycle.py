"""A state machine that is given as one table, and run by `transitions`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Any, Generic, TypeVar

from transitions import Machine

State = TypeVar("State", bound=Enum)
Conditions = TypeVar("Conditions")


class Start(StrEnum):
    """The source of the rows that give a first state. Its value is what a Mermaid diagram calls it."""

    START = "[*]"


START = Start.START


@dataclass(frozen=True)
class Transition(Generic[State, Conditions]):
    """One row of a table. It is taken from any of its sources when all of its guards hold."""

    # The name of the trigger, and the reason that goes on record.
    reason: str
    sources: Sequence[State | Start]
    dest: State
    guards: Sequence[Callable[[Conditions], bool]] = ()


@dataclass
class _Model:
    """The object whose `state` `transitions` reads and sets."""

    state: Any


class Lifecycle(Generic[State, Conditions]):
    """One machine serves every workload or pod, because a machine for each would take 24 KB apiece."""

    def __init__(self, states: type[State], table: Sequence[Transition[State, Conditions]]) -> None:
        self.table = table
        self._machine = Machine(model=None, states=[START, *states], initial=START, auto_transitions=False)
        for row in table:
            self._machine.add_transition(row.reason, list(row.sources), row.dest, conditions=list(row.guards))

    def next(self, state: State | Start, conditions: Conditions) -> tuple[State, str] | None:
        """Takes the first row that fits, and returns the new state and the reason. None if no row fits."""
        model = _Model(state)
        for reason, trigger in self._machine.events.items():
            if state.name in trigger.transitions and trigger.trigger(model, conditions):
                return model.state, reason
        return None
