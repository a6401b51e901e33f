"""Refuses a catalog that lacks something that a release stores, or that names a folder of this machine."""

import re
import tempfile
from pathlib import Path

from harness import paths
from upgrade.site import ROOT, Site

# Set only while a server is at work, or never.
MAY_BE_UNSET = {
    ("console_sessions", "renewing_until"),
    ("folders", "parent_owned"),
    ("mirrors", "leased_by"),
    ("mirrors", "leased_until"),
    ("subscriptions", "lease"),
}
# Each column has a value that starts with each of these.
VALUES = {
    ("entries", "kind"): ["managed", "view", "delta", "iceberg-folder", "remote"],
    ("entries", "state"): ["staged", "live", "purging"],
    ("settings", "name"): ["actor-key", "chosen-file", "hash-keys", "key-check", "served-at"],
    ("garbage", "contents"): ['{"files"', '{"folder"', '{"unpublished"'],
    ("health_findings", "topic"): ["connection", "folder", "source", "files"],
    ("seen_versions", "mark"): ['{"delta"', '{"iceberg"'],
    ("audit_records", "kind"): ["change", "sign-in", "data-access", "read"],
}
FILES = [
    ".sandur-directory",
    "_translations/*.dropped",
    "_translations/*.restored",
    "_translations/**/*.patch",
    "_translations/**/*.puffin",
    "_sandur/*/*",
    "from-iceberg/*",
    "metadata/adopted/*",
    "metadata/sandur/*",
    "sandurrepairs/*",
    "sandurvectors/*",
]
# In tables' metadata and logs.
MARKERS = [
    "sandur.actor",
    "sandur.adopted-at-ms",
    "sandur.delta-partition-ids",
    "sandur.empty-old-metadata",
    "sandur.merged-from",
    "sandur.mirror-notice",
    "sandur.retention-seconds",
    "sandur.rollback-id",
    "sandur.rolled-back-from",
    "sandur.rows.last-keys",
    "sandur.rows.receipt.",
    "sandur.source-version",
    "sandur-engine-commit-",
    "sandur-key-",
    "sandur-receipt-",
    "sandur-rollback-",
    "sandurActor",
    "sandurFence",
    "sandurMirror",
    "sandurSnapshot",
]


def _declared(pattern: str) -> set[str]:
    crates = paths.CHECKOUT / "crates"
    files = (file for file in crates.rglob("*.rs") if "test" not in str(file.relative_to(crates)))
    found = {name for file in files for name in re.findall(pattern, file.read_text())}
    assert found, f"Nothing in crates matches {pattern}"
    return found


def _missing_in_database(site: Site) -> list[str]:
    missing: list[str] = []
    columns = set(site.columns()) - MAY_BE_UNSET
    with site.database() as database:
        for table, column in columns:
            values = {value for (value,) in database.execute(f'SELECT CAST("{column}" AS TEXT) FROM {table}')}
            if not values - {None, "", "0"}:
                missing.append(f"{table}.{column}" if values else f"a row of {table}")
    for (table, column), starts in VALUES.items():
        stored = site.values(f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL")
        missing += [f"{it} in {table}.{column}" for it in starts if not any(value.startswith(it) for value in stored)]
    will_run = site.values("SELECT kind FROM jobs WHERE finished_at IS NULL UNION SELECT kind FROM schedules")
    return missing + [f"a waiting {kind} job" for kind in _declared(r"const KIND: &'static str = \"(.+)\"") - will_run]


def _contents(pattern: str) -> bytes:
    return b"\n".join(file.read_bytes() for file in ROOT.rglob(pattern) if file.is_file())


def require_one_of_everything(site: Site) -> None:
    """Call it after `Site.gather`."""
    missing = _missing_in_database(site)
    missing += [f"a file {pattern}" for pattern in FILES if not any(ROOT.rglob(pattern))]
    metadata = _contents("*.metadata.json") + _contents("_delta_log/*.json")
    missing += [f"the marker {marker}" for marker in MARKERS if marker.encode() not in metadata]
    if missing:
        raise SystemExit(f"Add to tests/engines/upgrade/contents.py: {', '.join(sorted(set(missing)))}")


def refuse_paths_of_this_machine() -> None:
    scratch = Path(tempfile.gettempdir()) / tempfile.gettempprefix()
    starts = (f"{paths.CHECKOUT}/", f"{paths.cache()}/", f"{Path.home()}/", str(paths.binary()), str(scratch))
    stored = _contents("*")
    if found := [start for start in starts if start.encode() in stored]:
        raise SystemExit(f"The catalog names {', '.join(found)}")
