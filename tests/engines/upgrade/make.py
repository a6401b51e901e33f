"""Writes this release's catalogs to tests/upgrade. Run it as tests/upgrade/make."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness import paths
from harness.minio import Minio
from harness.postgres import Postgres
from harness.process import isolate_environment, unique_name
from harness.sandur import Sandur
from upgrade.completeness import refuse_paths_of_this_machine, require_one_of_everything
from upgrade.contents import Contents
from upgrade.site import ARCHIVES, Site

MAX_ARCHIVE_BYTES = 400_000


def make(archive: Path, database_url: str | None, minio: Minio, start_sandur: Callable[..., Sandur]) -> None:
    with closing(Site(minio, start_sandur)) as site:
        site.database_url = database_url
        Contents(site).fill()
        site.gather()
        require_one_of_everything(site)
        refuse_paths_of_this_machine()
        site.pack(archive)
    print(f"Wrote {archive}: {archive.stat().st_size // 1000} kB")
    if archive.stat().st_size > MAX_ARCHIVE_BYTES:
        raise SystemExit("That is too large to keep for every release")


@contextmanager
def stores() -> Iterator[tuple[Minio, Callable[..., Sandur]]]:
    """MinIO, and a function that starts servers."""
    isolate_environment()
    with tempfile.TemporaryDirectory() as scratch, closing(Minio(Path(scratch) / "minio")) as minio:

        def start_sandur(*arguments: str, **options: Any) -> Sandur:
            return Sandur(Path(scratch) / unique_name("sandur"), *arguments, **options)

        yield minio, start_sandur


def main() -> None:
    folder = ARCHIVES / paths.binary_version()
    if folder.exists():
        raise SystemExit(f"{folder} exists. A released one never changes; remove any other first")
    with stores() as (minio, start_sandur), closing(Postgres()) as postgres:
        make(folder / "sqlite.tar.xz", None, minio, start_sandur)
        make(folder / "postgres.tar.xz", postgres.new_database(), minio, start_sandur)


if __name__ == "__main__":
    main()
