"""A state machine that is given as one table, and run by `transitions`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

from transitions import Machine

State = TypeVar("State", bound=Enum)
Conditions = TypeVar("Conditions")


@dataclass(frozen=True)
class Transition(Generic[State, Conditions]):
    """One row of a table. It is taken from any of its sources when all of its guards hold."""

    # The name of the trigger, and the reason that goes on record.
    reason: str
    sources: Sequence[State]
    dest: State
    guards: Sequence[Callable[[Conditions], bool]] = ()


@dataclass
class _Model(Generic[State]):
    state: State


class Lifecycle(Generic[State, Conditions]):
    """One machine serves every workload or pod, because a machine for each would take 24 KB apiece."""

    def __init__(self, states: type[State], table: Sequence[Transition[State, Conditions]]) -> None:
        self.table = table
        self._machine = Machine(model=None, states=states, initial=next(iter(states)), auto_transitions=False)
        for row in table:
            self._machine.add_transition(row.reason, list(row.sources), row.dest, conditions=list(row.guards))

    def next(self, state: State, conditions: Conditions) -> tuple[State, str] | None:
        """Takes the first row that fits, and returns the new state and the reason. None if no row fits."""
        model = _Model(state)
        for reason, trigger in self._machine.events.items():
            if state.name in trigger.transitions and trigger.trigger(model, conditions):
                return model.state, reason
        return None
