"""A private Postgres cluster.

`python -m harness.postgres COMMAND...` runs a command with SANDUR_TEST_DATABASE_URL naming such a cluster.
"""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from harness import paths
from harness.process import Process, free_port, unique_name


def unprivileged(folder: Path) -> dict[str, Any]:
    """The options of a process that refuses to run as root. It gets `folder`, and the files directly in it."""
    if os.geteuid() != 0:
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres:
    def __init__(
        self,
        *,
        durable: bool = False,
        auth: str = "scram-sha-256",
        standby_of: "Postgres | None" = None,
        flags: Sequence[str] = (),
    ) -> None:
        programs = (paths.cache() / "postgres").resolve()
        # Not under pytest's folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="sandur-postgres-"))
        self._password: str = standby_of._password if standby_of else secrets.token_hex(16)
        self.port = free_port()
        data, password_file = self._folder / "data", self._folder / "password"
        password_file.write_text(self._password)
        options = unprivileged(self._folder)
        if standby_of:
            program = "pg_basebackup"
            arguments = [f"--dbname={standby_of.url()}", "--write-recovery-conf", "--checkpoint=fast"]
        else:
            program = "initdb"
            arguments = [f"--pwfile={password_file}", "--username=sandur", f"--auth={auth}"]
            arguments += ["--encoding=UTF8", "--no-locale"]
        arguments += [f"--pgdata={data}", "--no-sync"]
        subprocess.run([programs / program, *arguments], check=True, stdout=subprocess.DEVNULL, **options)
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        settings += [f"--port={self.port}", "--max_connections=300", *flags]
        if not durable:  # Tests kill processes, never the machine, so only benchmarks need fsync.
            settings.append("--fsync=off")
        self._launch = partial(Process, [programs / "postgres", "-D", data, *settings], self._folder, **options)
        self.start()

    def start(self, *, as_standby: bool = False) -> None:
        if as_standby:
            signal_file = self._folder / "data/standby.signal"
            signal_file.touch()
            os.chown(signal_file, self._folder.stat().st_uid, -1)
        self._process = self._launch()
        self._process.wait_for_output("ready to accept (read-only )?connections")

    def crash(self) -> None:
        """Ends every session where it stands. The next start recovers from the log."""
        self._process.stop(signal.SIGQUIT)

    def url(self, database: str = "postgres") -> str:
        """A superuser's URL."""
        return f"postgres://sandur:{self._password}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """Makes an empty database and returns its URL."""
        name = unique_name("test")
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url(name)

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self._folder)


def main(command: list[str]) -> int:
    # SCRAM is slow in a debug build, and every test opens several connections. The engine suites use it.
    with closing(Postgres(auth="password")) as postgres:
        return subprocess.call(command, env={**os.environ, "SANDUR_TEST_DATABASE_URL": postgres.url()})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
