"""Real clients signing in, refreshing their tokens, and running into grants."""

import json
import time

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import ForbiddenError, NoSuchTableError, UnauthorizedError

from harness.clients import pyiceberg_catalog
from harness.process import wait_until

ROWS = pa.table({"id": [1, 2]})


def grant(sandur, role, level, **place):
    sandur.call("POST", "/admin/v1/roles", {"name": role})
    sandur.call("POST", "/admin/v1/grants", {"role": role, "level": level, "warehouse": "default", **place})


def two_tables(sandur):
    catalog = pyiceberg_catalog(sandur)
    catalog.create_namespace("sales")
    for name in ("sales.orders", "sales.salaries"):
        catalog.create_table(name, ROWS.schema).append(ROWS)


def test_a_reader_of_one_table_sees_only_that_and_cannot_commit(sandur):
    two_tables(sandur)
    grant(sandur, "readers", "read", namespace=["sales"], table="orders")
    client = sandur.call("POST", "/admin/v1/clients", {"name": "report", "roles": ["readers"]})
    catalog = pyiceberg_catalog(sandur, {"credential": f"report:{client['client-secret']}"})

    assert catalog.list_tables("sales") == [("sales", "orders")]
    table = catalog.load_table("sales.orders")
    assert table.scan().to_arrow() == ROWS
    with pytest.raises(NoSuchTableError):
        catalog.load_table("sales.salaries")
    with pytest.raises(ForbiddenError):
        table.transaction().set_properties(owner="report").commit_transaction()


def test_pyiceberg_reads_with_a_token_from_an_oidc_provider(start_sandur, oidc):
    sandur = start_sandur("--oidc-issuer", oidc.issuer, "--oidc-audience", "sandur", "--oidc-roles-claim", "scope")
    two_tables(sandur)
    grant(sandur, "readers", "read", namespace=["sales"], table="orders")

    def signed_in(**form):
        return RestCatalog("sandur", uri=sandur.url, token=oidc.token(scope="openid readers", **form))

    catalog = signed_in(aud="sandur")
    assert catalog.list_tables("sales") == [("sales", "orders")]
    assert catalog.load_table("sales.orders").scan().to_arrow() == ROWS
    with pytest.raises(UnauthorizedError, match="another audience"):
        signed_in(aud="billing")


def test_spark_outlives_its_first_token_and_stops_when_revoked(start_sandur, spark):
    sandur = start_sandur("--token-lifetime-seconds", "3")
    admin = {"Authorization": f"Bearer {long_lived_token(sandur, 'admin')}"}
    job = sandur.call("POST", "/admin/v1/clients", {"name": "job", "admin": True}, headers=admin)
    name = spark.add_catalog(sandur, {"credential": f"job:{job['client-secret']}"})
    spark.execute(f"CREATE NAMESPACE {name}.n")
    spark.execute(f"CREATE TABLE {name}.n.t (id bigint)")

    # Two lifetimes: the second refresh shows a token that itself came from an exchange.
    time.sleep(8)
    spark.execute(f"INSERT INTO {name}.n.t VALUES (1)")
    assert spark.execute(f"SELECT id FROM {name}.n.t") == [(1,)]

    sandur.call("DELETE", "/admin/v1/clients/job", headers=admin)
    with pytest.raises(Exception, match="Not authorized"):
        spark.execute(f"SELECT id FROM {name}.n.t")


def test_trino_carries_on_past_the_end_of_a_session(start_sandur, trino):
    """Its Iceberg library renews by exchange alone, and would stop for good at a refusal."""
    lifetime = 2
    sandur = start_sandur("--token-lifetime-seconds", str(lifetime))
    settings = {"uri": sandur.url, "security": "OAUTH2", "oauth2.credential": sandur.credential}
    settings = {f"iceberg.rest-catalog.{key}": value for key, value in settings.items()}
    trino.add_catalog("brief", "iceberg", {"iceberg.catalog.type": "rest", **settings})
    trino.execute("CREATE SCHEMA brief.n")

    time.sleep(26 * lifetime)
    # Each renewal is timed from the one before it, so delays add up.
    wait_until(lambda: sandur.log.count("/v1/oauth/tokens") > 24, "more renewals than a session has lifetimes")
    assert ("n",) in trino.execute("SHOW SCHEMAS FROM brief")
    renewals = [json.loads(line) for line in sandur.log.splitlines() if "/v1/oauth/tokens" in line]
    assert len(renewals) > 24
    assert {line["status"] for line in renewals} == {200}
    trino.execute("DROP CATALOG brief")


def test_pyiceberg_signs_in_again_when_its_token_has_expired(start_sandur):
    sandur = start_sandur("--token-lifetime-seconds", "2")
    catalog = pyiceberg_catalog(sandur)
    catalog.create_namespace("n")
    time.sleep(3)
    assert catalog.list_namespaces() == [("n",)]


def test_spark_keeps_a_long_lived_token_that_it_tries_to_refresh(local_sandur, spark):
    token = long_lived_token(local_sandur, "admin")
    name = spark.add_catalog(local_sandur, {"credential": "", "token": token, "token-expires-in-ms": "1000"})
    spark.execute(f"CREATE NAMESPACE {name}.n")
    wait_until(lambda: local_sandur.log.count("/v1/oauth/tokens") >= 2, "the exchange")
    time.sleep(3)
    assert local_sandur.log.count("/v1/oauth/tokens") == 2, "this test's own sign-in, and one exchange"
    assert spark.execute(f"SHOW NAMESPACES IN {name}") == [("n",)]


def test_a_client_revoked_on_one_replica_stops_on_another(cloud_sandur):
    replica = cloud_sandur.replica()
    cloud_sandur.call("POST", "/admin/v1/clients", {"name": "device", "admin": True})
    headers = {"Authorization": f"Bearer {long_lived_token(cloud_sandur, 'device')}"}

    def status():
        return requests.get(f"{replica.url}/v1/config", headers=headers, timeout=30).status_code

    assert status() == 200
    cloud_sandur.call("DELETE", "/admin/v1/clients/device")
    time.sleep(2)
    assert status() == 401


def long_lived_token(sandur, client):
    return sandur.call("POST", f"/admin/v1/clients/{client}/tokens", {"name": "test"})["token"]
