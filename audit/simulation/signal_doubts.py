"""What the model assumes of a workload's named signals, and when that may be wrong."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tidebook.audit import units
from tidebook.audit.history.signal_words import amount
from tidebook.audit.simulation.demand import counts_at
from tidebook.audit.simulation.outcome import BacklogFigures, Count, Doubt
from tidebook.audit.simulation.tracks import Track
from tidebook.domain.autoscaler.settings import Settings

# Pods differ from the recorded ones if they do so in more than this share of the recorded pod-seconds.
_PODS_DIFFER = 0.1
_MISFIT_ROUGH, _UNCOUNTED_ROUGH, _UNCOUNTED_WORTHLESS = 0.35, 0.1, 0.5
# A mean wait may be off by this share, plus one period of its signal.
_WAIT_ROUGH = 0.3
# A query that is one rate, or a sum of rates, cannot pile up as a backlog does.
_RATE = re.compile(r"\s*(sum\s*(\w+\s*\([^()]*\)\s*)?\(\s*)?(i?rate|increase)\s*\([^()]*\)[\s)]*")


def pods_differ(counts: Sequence[Count], recorded: Sequence[Count], since: float, until: float) -> bool:
    edges = np.unique(np.clip([*(count.at for count in (*counts, *recorded)), until], since, until))
    (ours, _), (theirs, _) = counts_at(counts, edges[:-1]), counts_at(recorded, edges[:-1])
    return bool(np.diff(edges) @ abs(ours - theirs) > _PODS_DIFFER * (np.diff(edges) @ theirs))


def assumptions(tracks: Sequence[Track]) -> Iterator[str]:
    for track in tracks:
        signal, drain = track.signal, track.drain
        if drain is None:
            idle = " While the workload was at zero, its pods would have been idle." if signal.from_pods else ""
            yield f"{signal.name} is replayed as it was recorded, with its silences.{idle}"
        elif drain.rate:
            rate = f"{'' if drain.is_measured else 'perhaps '}{units.number(float(f'{drain.rate:.3g}'))}"
            begins = f"{abs(drain.delay_s):g} s {'before' if drain.delay_s < 0 else 'after'}"
            yield (
                f"{signal.name} is a backlog, to which the same would have been added with any pods. By the record, "
                f"a pod takes {rate} a second from it, and begins {begins} it is ready."
            )


def of_the_record(tracks: Sequence[Track]) -> Iterator[Doubt]:
    for track in tracks:
        name, drain = track.signal.name, track.drain
        if drain is None:
            continue
        if not drain.rate and any(point.value for point in track.points):
            yield Doubt(f"No pod is on record as draining {name}, so how fast one would is not known.", True)
        if drain.misfit > _MISFIT_ROUGH:
            text = f"No one rate for each pod explains {name}: the best is off by {drain.misfit:.0%} of the backlog."
            yield Doubt(f"{text} Pods may have been stuck, or slowed by something that they share.", False)
        share = 1 - sum(point.counted for point in track.points) / len(track.points)
        if share > _UNCOUNTED_ROUGH:
            text = f"{share:.0%} of the samples of {name} do not say what had arrived, so those arrivals are a guess."
            yield Doubt(text, share > _UNCOUNTED_WORTHLESS)


def of_the_model(
    tracks: Sequence[Track], model: Mapping[str, BacklogFigures], recorded: Mapping[str, BacklogFigures]
) -> Iterator[Doubt]:
    for track in tracks:
        name = track.signal.name
        if track.drain:
            ours, theirs = model[name].mean_wait_s, recorded[name].mean_wait_s
            if abs(ours - theirs) > track.signal.period + _WAIT_ROUGH * theirs:
                text = f"With the recorded settings the model has a mean wait of {ours:,.1f} s in {name}"
                yield Doubt(f"{text}, and an estimate from the log {theirs:,.1f} s.", False)


def of_other_pods(tracks: Sequence[Track]) -> Iterator[Doubt]:
    """The reasons to doubt a simulation whose pods differ from the recorded ones."""
    has_backlog = any(track.drain for track in tracks)
    for track in tracks:
        signal, drain = track.signal, track.drain
        replayed = f"{signal.name} is replayed as it was, but"
        if not any(point.value or point.arrived for point in track.points):
            continue
        if drain:
            if drain.rate and not drain.is_measured:
                text = f"The pods were too seldom behind with {signal.name} for the record to show how fast they are."
                yield Doubt(text, False)
        elif signal.kind == "cpu":
            if has_backlog:
                yield Doubt(f"{replayed} other pods would have drained the backlog, and used CPU, otherwise.", False)
        elif signal.per_pod:
            yield Doubt(f"{signal.name} is taken to fall in proportion as pods are added, which it need not do.", False)
        elif signal.from_pods:
            yield Doubt(f"{replayed} it is read from the pods, and other pods may have shown other values.", False)
        elif not _RATE.fullmatch(signal.query):
            remedy = " Send `arrived` with its samples to have it modelled." if signal.kind == "sent" else ""
            text = f"{replayed} if it is a backlog, other pods would have changed it. Its arrivals are not on record."
            yield Doubt(text + remedy, False)


def blind_spots(tracks: Sequence[Track], after: Settings, recorded: Sequence[Count], peak_pods: int) -> Iterator[str]:
    """What a simulation under these settings cannot show."""
    changed = {signal.name: signal for signal in after.all_signals}
    may_sleep = after.enable_scale_to_zero and not after.min_scale
    if tracks and may_sleep and all(signal.from_pods for signal in after.all_signals):
        yield "All of its signals are read from its pods, so at zero only a schedule could wake it."
    most_ready = max(count.ready for count in recorded)
    for track in tracks:
        before, drain = track.signal, track.drain
        signal = changed.get(before.name, before)
        if signal.polled and signal.period < before.period:
            yield f"{signal.name} is on record only every {units.span(before.period)}. Polls in between show no more."
        if drain and min(peak_pods, drain.most_pods) > most_ready > 0:
            yield (
                f"At most {units.pods(most_ready)} drained {signal.name} at once. The model takes each "
                "further pod to be as fast, which it is not if they share a limit, such as a database."
            )
        if not drain and signal.target > before.target:
            yield f"Overload is judged by the recorded target of {signal.name}, {amount(before, before.target)} a pod."


def left_undone(
    tracks: Sequence[Track], model: Mapping[str, BacklogFigures], candidate: Mapping[str, BacklogFigures]
) -> Iterator[str]:
    for track in tracks:
        signal = track.signal
        if track.drain and candidate[signal.name].left > 1.1 * model[signal.name].left + signal.target:
            ours, theirs = (amount(signal, round(side[signal.name].left)) for side in (candidate, model))
            yield f"{signal.name} would end at {ours}, against {theirs}. The pod-seconds to drain that are not counted."
