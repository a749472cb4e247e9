"""Wake-ups on PostgreSQL: by LISTEN, or by polling where a pooler stands in the way."""

import time
from contextlib import closing

from treadle.engines.ops import run
from treadle.engines.postgres.arguments import decoder_for, numbers
from treadle.engines.postgres.link import Link
from treadle.engines.postgres.wire import Wire
from treadle.engines.records import Claims, Details, Handover
from treadle.engines.wakeups import Wakeups

_RECONNECT_AFTER = 0.25
_LONGEST_WAIT = 0.5
_QUICKEST_POLL, _SLOWEST_POLL = 0.005, 0.1
_HANDED = decoder_for(list[tuple[str, int, int, int, str, Details | None]])


def listen(wire: Wire, inbox: str, wakeups: Wakeups) -> None:
    """Pass the namespace's wake-ups on to `wakeups` for as long as they are wanted, reconnecting after any failure.

    `inbox` is the channel on which jobs are handed over to this process's workers.
    """
    while wakeups.wanted():
        try:
            with closing(run(wire.connect())) as link:
                if link.is_direct:
                    _relay(link, wire, inbox, wakeups)
                    continue
            _poll(wire, wakeups)
        except Exception:  # Wake-ups may be lost, and the caller's next call reports the fault.
            time.sleep(_RECONNECT_AFTER)


def _relay(link: Link, wire: Wire, inbox: str, wakeups: Wakeups) -> None:
    subscribe, patience = f'LISTEN "{wire.schema}"; LISTEN {inbox}', wire.settings.timeout / 2
    show_presence = f"SELECT pg_advisory_lock_shared(hashtextextended('{inbox}', 0))"  # See `hand_over`.
    run(link.run_script(f"{subscribe}; {show_presence}", patience))
    wakeups.work()  # Anything before the subscription was missed, so everybody must look again.
    wakeups.finished(wakeups.awaited())
    while wakeups.wanted():
        arrived = link.notifications(_LONGEST_WAIT)
        if keys := [int(payload) for channel, payload in arrived if channel == inbox]:
            _fetch_handovers(link, wire, inbox, keys, wakeups)
        for kind, _, subject in (payload.partition(" ") for channel, payload in arrived if channel != inbox):
            if kind == "work":
                wakeups.work(subject)
            else:
                wakeups.finished(map(int, subject.split()))
        if time.monotonic() > link.used_at + patience:
            # This fails if the server has gone silent or been demoted.
            run(link.run_script(subscribe, patience))


def _fetch_handovers(link: Link, wire: Wire, inbox: str, keys: list[int], wakeups: Wakeups) -> None:
    """Read the jobs that were handed over. Any role can use any channel, so a notification holds only a job's key."""
    found, bodies = run(wire.read_on(link, "read_handovers", inbox, numbers(keys), decoder=_HANDED))
    for (session, offer, key, created, line, details), body in zip(found, bodies, strict=True):
        claims = Claims([key], [line], [body], [created], {key: details} if details else {})
        # A job was handed over either as it was created, or as a signal made it due.
        wakeups.hand_over(Handover(session, offer, (details and details.due) or created, claims))


def _poll(wire: Wire, wakeups: Wakeups) -> None:
    """Poll often just after a change, and less often when idle."""
    last_bell, pause = None, _QUICKEST_POLL
    while wakeups.wanted():
        began = time.monotonic()
        (bell, ended), _ = run(wire.read("read_wakeups", numbers(wakeups.awaited())))
        pause = _QUICKEST_POLL if ended or bell != last_bell else min(1.5 * pause, _SLOWEST_POLL)
        wakeups.finished(ended)
        if bell != last_bell:
            last_bell = bell
            wakeups.work()
        time.sleep(max(pause, 5 * (time.monotonic() - began)))  # With thousands of waiters, a poll is costly.
