"""`tidebook demo --hpa`: what a shadow knows of an HPA, from a history that was recorded on a real controller."""

import time
from collections import defaultdict
from contextlib import closing
from importlib.resources import files

from msgspec import Struct, json
from msgspec.structs import replace

from tidebook.app.cli import simulation_terminal, terminal
from tidebook.app.cli.options import DEFAULT_DB
from tidebook.app.demo import demo
from tidebook.audit.explain.explanation import Explanation
from tidebook.audit.explain.workload import explain
from tidebook.audit.history.words import describe_entries
from tidebook.audit.replay.verify import replay
from tidebook.audit.simulation.whatif import whatif
from tidebook.audit.units import moment
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.partition import Partition
from tidebook.domain.errors import BadInput
from tidebook.domain.hpa.events import HpaHeld, HpaScaled
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.stream import AnyMessage
from tidebook.infra.bus.base import DEFAULT_PARTITIONS, partition_of
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import Reader, reading
from tidebook.infra.store.writer import Writer

NAME = "shop/checkout"
# Its history lies in the past, so it cannot be added to a log that has one of its own.
OWN_DB = "tidebook-hpa.db"
CHANGES = {"scale-down-delay": "60s"}
_OWNER = "demo"
_SHOWN = "HpaFound", "HpaScaled", "HpaHeld", "SignalChanged"


class HpaDemoResult(Struct):
    workload: str
    db: str
    scale_changes: int
    # Those that the HPA's arithmetic does not account for.
    unexplained: int
    # Of a moment at which the count was held.
    explanation: Explanation
    pod_seconds: float
    # An estimate, for the settings in `whatif_changes`.
    whatif_changes: dict[str, str]
    whatif_pod_seconds: float
    mismatches: int

    @property
    def passed(self) -> bool:
        return self.scale_changes > 0 and not self.mismatches


def run_demo(db: str, quiet: bool) -> HpaDemoResult:
    db = OWN_DB if db == DEFAULT_DB else db
    lines = files(__package__).joinpath("hpa-history.jsonl").read_bytes()
    messages: list[AnyMessage] = json.Decoder(AnyMessage).decode_lines(lines)
    terminal.console.quiet = quiet
    with closing(Database(db)) as database:
        taken = demo.names_in(database, None)
        if not taken:
            _write(database, _ending_now(messages))
        elif taken != {message.workload for message in messages}:
            raise BadInput(f"{database.name} already has a history. This demo needs a new log: give another --db.")
        terminal.say("What `tidebook run --shadow` recorded of two HPAs, under Kubernetes' own controller.", "bold")
        terminal.say(f"Their load was made up, and the times are moved to the present. The log is {database.name}.")
        with reading(database) as reader:
            result = _show(reader, database.name, quiet)
        at = moment(result.explanation.at)
        questions = ["status", f"explain {NAME} --at {at}", f"whatif {NAME} --set signals.cpu.target=60%"]
        demo.suggest(database, db, questions, example=None)
    terminal.section("On your own cluster, with rights to list and watch", ["tidebook run --shadow"])
    return result


def _ending_now(messages: list[AnyMessage]) -> list[AnyMessage]:
    shift_s = int(time.time() - messages[-1].at)

    def moved(message: AnyMessage) -> AnyMessage:
        if isinstance(message, HpaReport) and message.status and message.status.scaled_at:
            message = replace(message, status=replace(message.status, scaled_at=message.status.scaled_at + shift_s))
        return replace(message, at=message.at + shift_s)

    return list(map(moved, messages))


def _write(database: Database, messages: list[AnyMessage]) -> None:
    """Through the decider's own partitions, so the events are worked out by this release."""
    writer = Writer(database)
    with database.deciding(alone=True):
        count, _ = writer.open_partitions(DEFAULT_PARTITIONS)
        shares = defaultdict(list)
        for message in messages:
            shares[partition_of(message.workload, count)].append(message)
        for number, share in shares.items():
            partition = Partition(writer.claim(number, _OWNER), {}, set(), "")
            for message in share:
                partition.advance(message.at)
                partition.take(message, Origin(_OWNER, 0))
            partition.advance(messages[-1].at)
            head = writer.commit([partition.prepare_commit(snapshot=True)])[number]
            Outbox(database).mark_relayed({number: head.position})
        writer.release(_OWNER)


def _show(reader: Reader, db: str, quiet: bool) -> HpaDemoResult:
    entries = reader.latest_entries(NAME, None, kind=_SHOWN)
    events = [(entry.at, entry.event()) for entry in entries]
    changes = [event for _, event in events if isinstance(event, HpaScaled)]
    held_at = max(at for at, event in events if isinstance(event, HpaHeld) and event.hold == "scale_down_delay")
    estimate = whatif(reader, NAME, CHANGES)
    report = replay(reader)
    result = HpaDemoResult(
        workload=NAME,
        db=db,
        scale_changes=len(changes),
        unexplained=sum(change.agreement != "agrees" for change in changes),
        explanation=explain(reader, NAME, held_at),
        pod_seconds=estimate.recorded.pod_seconds,
        whatif_changes=CHANGES,
        whatif_pod_seconds=estimate.candidate.pod_seconds,
        mismatches=report.mismatches,
    )
    if not quiet:
        demo.introduce(f"From `tidebook history {NAME}`:", "bold")
        terminal.history(entries, describe_entries(reader, entries), [])
        demo.introduce("Why did it not scale down then? `tidebook explain` says:", "bold")
        terminal.explanation(result.explanation)
        demo.introduce("What if it had waited only 60 s? `tidebook whatif` says:", "bold")
        simulation_terminal.whatif(estimate)
        terminal.say()
        terminal.replay(report)
    return result
