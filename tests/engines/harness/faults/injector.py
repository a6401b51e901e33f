"""Numbers the steps of an operation, and fails one of them."""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field

from harness.faults.relay import Kind, Request

# What goes by the clock or by the state of the pool, and so is no step of an operation.
BACKGROUND = re.compile(
    r"^\(|^SET |FROM (schedules|mirrors)|^DELETE FROM \w+ WHERE (expires_at|finished_at|state)|^UPDATE garbage"
    r"|FROM subscriptions|FROM events WHERE position|'events-lock'|'served-at'"
    r"|FROM dropped_tables WHERE expires_at|RETURNING cancel_requested|^WITH running AS"
    r"|(INTO|UPDATE|DELETE FROM|JOIN) conversion_runs|FROM conversion_runs WHERE expires_at <|\baudit_records\b"
)
# Read again when two seconds have passed.
CACHED = re.compile(r"FROM (access_keys|clients|connections|credentials|roles r JOIN grants)\b")
SUBMIT_JOB, LEASE_JOB, WATCH_JOB = "INSERT INTO jobs", "UPDATE jobs SET status = 'running'", "SELECT * FROM jobs"
# A new mirror is due at once, so the poll for due mirrors may ask for its lease too.
LEASE_MIRROR = "UPDATE mirrors SET leased_by = $2"
END_ATTEMPT = ("UPDATE jobs SET status = 'queued'", "UPDATE jobs SET done")


@dataclass(frozen=True, order=True)
class Step:
    link: str
    label: str
    occurrence: int
    is_write: bool = field(compare=False)
    is_final: bool = field(compare=False)

    @property
    def is_cached(self) -> bool:
        return bool(CACHED.search(self.label))

    def __str__(self) -> str:
        return f"{self.label[:150]} #{self.occurrence}"


@dataclass(frozen=True)
class Fault:
    kind: Kind
    lasts: bool = False
    """Until the request or the job's attempt ends, it also hits every later statement, or every later request for
    the same file. That defeats retries and reading back, but lets a wrongful delete through."""

    def __str__(self) -> str:
        return f"lasting {self.kind}" if self.lasts else str(self.kind)


class Injector:
    """The rule of both relays, for one run of an operation."""

    def __init__(self, plan: tuple[Step, Fault] | None = None) -> None:
        self.steps: list[Step] = []
        self.has_struck = False
        self._plan = plan
        self._seen: Counter[str] = Counter()
        self._lasting: Request | None = None
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Kind | None:
        if BACKGROUND.search(request.label):
            return None
        with self._lock:
            if request.label.startswith(END_ATTEMPT):
                self._lasting = None
            step = self._step_of(request)
            if not self._plan:
                return None
            planned, fault = self._plan
            if step == planned:
                self.has_struck, self._lasting = True, request if fault.lasts else None
                return fault.kind
            return fault.kind if self._is_still_failing(request) else None

    def _step_of(self, request: Request) -> Step | None:
        """Of what is polled or cached, only the first time is sure to come again."""
        label = request.label
        if label.startswith(LEASE_JOB) and not self._has_seen(SUBMIT_JOB):
            return None
        self._seen[label] += 1
        if self._seen[label] > 1 and (label.startswith((LEASE_JOB, WATCH_JOB, LEASE_MIRROR)) or CACHED.search(label)):
            return None
        self.steps.append(Step(request.link, label, self._seen[label], request.is_write, request.is_final))
        return self.steps[-1]

    def _has_seen(self, start: str) -> bool:
        return any(label.startswith(start) for label in self._seen)

    def _is_still_failing(self, request: Request) -> bool:
        if not self._lasting or request.label.startswith((LEASE_JOB, WATCH_JOB)):
            return False
        is_tidying = request.label.startswith("DELETE /") and not self._lasting.label.startswith("DELETE /")
        return (request.link, request.target) == (self._lasting.link, self._lasting.target) and not is_tidying
