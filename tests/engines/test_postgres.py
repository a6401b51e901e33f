"""Failover to a real standby, and PgBouncer."""

from contextlib import closing

import psycopg
import pytest

from harness.pgbouncer import PgBouncer
from harness.postgres import Postgres
from harness.process import unique_name, wait_until
from harness.sandur import WAREHOUSE, error_message

QUICK = "--database-timeout-seconds=2"


def write(server):
    return server.request("POST", "/v1/default/namespaces", {"namespace": [unique_name("ns")]})


def is_ready(server):
    return server.request("GET", "/ready").ok


def value(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(query).fetchall()[0][0]


def refusal_to_start(start_sandur, url):
    with pytest.raises(RuntimeError, match="exited with status 1") as failure:
        start_sandur(database_url=url)
    [output] = failure.value.__notes__
    assert len(output.splitlines()) == 1 and url.split(":")[2].split("@")[0] not in output
    return output


def test_a_failover_is_followed_and_a_standby_is_never_served(start_sandur):
    with closing(Postgres()) as first, closing(Postgres(standby_of=first)) as second:
        both = first.new_database().replace("@", f"@127.0.0.1:{second.port},") + "?target_session_attrs=read-write"
        follower = start_sandur(QUICK, database_url=both)
        fixed = start_sandur(QUICK, database_url=first.new_database())
        kept, other = follower.new_namespace(), fixed.new_namespace()
        assert "standby" in refusal_to_start(start_sandur, second.url())

        written = value(first.url(), "SELECT pg_current_wal_lsn()")
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{written}'"
        wait_until(lambda: value(second.url(), replayed), "the standby to catch up")
        first.crash()
        assert value(second.url(), "SELECT pg_promote()")
        first.start(as_standby=True)

        wait_until(lambda: is_ready(follower), "the new primary to be found")
        assert all(write(follower).ok for _ in range(20))
        follower.call("GET", f"/v1/default/namespaces/{kept}")

        # Its one address now answers as a standby.
        assert not is_ready(fixed)
        # Every answer is a 503, but a connection from before the crash first fails in its own way.
        route = f"/v1/default/namespaces/{other}"
        wait_until(lambda: "standby" in error_message(fixed.request("GET", route), [503]), "the standby to be named")
        assert value(first.url(), "SELECT pg_promote()")
        wait_until(lambda: is_ready(fixed), "the promoted host to be used")
        assert write(fixed).ok


def test_a_primary_that_turns_read_only_under_open_connections_refuses_with_certainty(start_sandur):
    with closing(Postgres()) as postgres, psycopg.connect(postgres.url(), autocommit=True) as admin:
        server = start_sandur(QUICK, database_url=postgres.new_database())

        def set_read_only(state):
            admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {state}")
            admin.execute("SELECT pg_reload_conf()")
            wait_until(lambda: value(postgres.url(), "SHOW transaction_read_only") == state, "the setting")

        assert write(server).ok
        set_read_only("on")
        # A role is made by one statement, outside any transaction.
        assert "read-only" in error_message(server.request("POST", "/admin/v1/roles", {"name": "r"}), [503])
        assert not is_ready(server)
        set_read_only("off")
        wait_until(lambda: is_ready(server), "the primary to take writes")
        assert all(write(server).ok for _ in range(20))


def test_a_stock_pgbouncer_works_in_session_mode(start_sandur, postgres):
    with closing(PgBouncer(postgres.new_database(), "session")) as pooler:
        server = start_sandur(database_url=pooler.url)
        rows = f"{WAREHOUSE}/namespaces/{server.new_namespace()}/tables/t/rows"
        server.call("POST", rows, [{"id": 1}])
        # The new clients get the sessions in which the old ones prepared statements.
        server.restart()
        for writer in (server, server.replica()):
            writer.call("POST", rows, [{"id": 2}])
            assert is_ready(writer)


@pytest.mark.parametrize(
    "settings", [("transaction",), ("statement",), ("transaction", "server_round_robin = 1", "min_pool_size = 2")]
)
def test_a_pgbouncer_that_shares_sessions_is_refused_at_start(start_sandur, postgres, settings):
    url = postgres.new_database()
    with closing(PgBouncer(url, *settings)) as pooler:
        assert "pool_mode = session" in refusal_to_start(start_sandur, pooler.url)
    assert value(url, "SELECT to_regclass('settings')") is None
