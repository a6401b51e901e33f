"""Where a stored catalog lives, and the archive that it is kept in.

Stored locations are absolute and hashes cover them, so every such catalog has the same folder and bucket. Holding the
address of `Peers` is the lock on that folder; the bucket is on the run's own MinIO.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from pyiceberg.catalog.rest import RestCatalog

from harness import paths
from harness.clients import pyiceberg_catalog
from harness.minio import Minio
from harness.sandur import Sandur
from upgrade.peers import Peers

ARCHIVES = paths.CHECKOUT / "tests/upgrade"
ROOT = Path("/tmp/sandur-upgrade")
DATA, LAKE = ROOT / "data", ROOT / "lake"
# Delta tables are here, since a commit on local disk is known by its inode, and unpacking changes that.
BUCKET = "sandur-upgrade"
PAUSED = "--no-background-work"
_OBJECTS, _FACTS, _DUMP = ROOT / "bucket", ROOT / "facts.json", ROOT / "catalog.dump"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Site:
    """`start_sandur` takes the arguments of `Sandur` but its folder."""

    def __init__(self, minio: Minio, start_sandur: Callable[..., Sandur]) -> None:
        self.minio = minio
        self.database_url: str | None = None
        self.facts: dict[str, Any] = {}
        self._start_sandur = start_sandur
        self._servers: list[Sandur] = []
        self.peers = Peers(LAKE / "remote")
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.mkdir(mode=0o700)
        with suppress(minio.client.exceptions.BucketAlreadyOwnedByYou):
            minio.client.create_bucket(Bucket=BUCKET)
        if left_over := [{"Key": key} for key in minio.files(f"s3://{BUCKET}")]:
            minio.client.delete_objects(Bucket=BUCKET, Delete={"Objects": left_over})

    def close(self) -> None:
        for server in self._servers:
            server.kill()
        shutil.rmtree(ROOT)
        self.peers.close()

    def start(self, *arguments: str, admin_secret: str | None = None) -> Sandur:
        """A server that has nothing to go by but what is stored: its key is the data folder's."""
        env = {**self.minio.environment, "SANDUR_SECRET_KEY": None, "SANDUR_ADMIN_SECRET": admin_secret}
        arguments += ("--gateway-listen=127.0.0.1:0", "--allow-outbound=127.0.0.1/32", *self.facts.get("flags", ()))
        server = self._start_sandur(*arguments, data_dir=DATA, database_url=self.database_url, env=env)
        self._servers.append(server)
        server.minio = self.minio
        server.credential = self.facts.get("admin", server.credential)
        return server

    def run(self, *arguments: str, status: int = 0) -> str:
        """Runs a command that needs the catalog to itself, and returns what it printed."""
        env = {**os.environ, **self.minio.environment, "SANDUR_DATA_DIR": str(DATA)}
        if self.database_url:
            env["SANDUR_DATABASE_URL"] = self.database_url
        result = subprocess.run([paths.binary(), *arguments], env=env, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    def is_since(self, release: str) -> bool:
        """Whether this release or a later one made the catalog."""
        made_by, asked = ([int(part) for part in it.split(".")] for it in (self.facts["version"], release))
        return made_by >= asked

    def catalog(self, server: Sandur) -> RestCatalog:
        """Told of MinIO, since a table's metadata may be on disk and its rows there."""
        return pyiceberg_catalog(server, {"s3.endpoint": self.minio.endpoint, "s3.region": self.minio.region})

    @contextmanager
    def database(self) -> Iterator[Any]:
        """A connection that commits at the end."""
        connection = psycopg.connect(self.database_url) if self.database_url else sqlite3.connect(DATA / "catalog.db")
        with closing(connection), connection:
            yield connection

    def values(self, query: str) -> set[Any]:
        with self.database() as database:
            return {value for (value,) in database.execute(query)}

    def columns(self) -> list[tuple[str, str]]:
        """Each with its table."""
        if self.database_url:
            query = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'"
        else:
            query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        with self.database() as database:
            return [(table, column) for table, column in database.execute(query) if table != "_sqlx_migrations"]

    def gather(self) -> None:
        """Puts the facts, the bucket and a dump of Postgres in the folder that is packed."""
        _FACTS.write_text(json.dumps({**self.facts, "made-at": now_ms()}, indent=1))
        for key in self.minio.files(f"s3://{BUCKET}"):
            (_OBJECTS / key).parent.mkdir(parents=True, exist_ok=True)
            (_OBJECTS / key).write_bytes(self.minio.client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
        if self.database_url:
            _run_postgres_tool("pg_dump", "--format=custom", "--compress=0", f"--file={_DUMP}", self.database_url)

    def pack(self, archive: Path) -> None:
        archive.parent.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:xz", preset=9) as tar:
            for path in sorted(ROOT.iterdir()):
                tar.add(path, path.name, filter=_without_owner)

    def unpack(self, archive: Path, database_url: str | None = None, age_ms: int = 0) -> None:
        """Whatever today's date, the database's times are as if it had been packed `age_ms` ago. Schedules are due."""
        subprocess.run(["tar", "--extract", "--no-same-owner", "--file", archive, "--directory", ROOT], check=True)
        self.facts, self.database_url = json.loads(_FACTS.read_text()), database_url

        def upload(file: Path) -> None:
            key = file.relative_to(_OBJECTS).as_posix()
            self.minio.client.put_object(Bucket=BUCKET, Key=key, Body=file.read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(upload, filter(Path.is_file, _OBJECTS.rglob("*"))))
        if database_url:
            _run_postgres_tool(
                "pg_restore", "--single-transaction", "--no-owner", f"--dbname={database_url}", str(_DUMP)
            )
        shift, columns = now_ms() - age_ms - self.facts["made-at"], self.columns()
        with self.database() as database:
            for table, column in columns:
                if column.endswith(("_at", "_after", "_until")):
                    database.execute(f"UPDATE {table} SET {column} = {column} + {shift}")
            database.execute("UPDATE schedules SET due_at = 0")


def _run_postgres_tool(name: str, *arguments: str) -> None:
    subprocess.run([paths.cache() / "postgres" / name, *arguments], check=True)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
