"""Engines with no storage keys of their own, on MinIO: vended credentials and remote signing."""

import base64
import hashlib
import subprocess
import zlib
from contextlib import closing

import boto3
import pyarrow as pa
import pytest
import requests
from botocore.exceptions import ClientError
from deltalake import write_deltalake
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import SignError

from harness import paths
from harness.clients import DuckDb
from harness.process import unique_name
from harness.repaired import REPAIRED_ROWS, write_delta_needing_repairs
from harness.rows import assert_same_rows
from harness.sandur import WAREHOUSE, error_message, table_path

HEADER = "X-Iceberg-Access-Delegation"
VENDED, SIGNED = "vended-credentials", "remote-signing"
REASON = "sandur.no-credentials-reason"
ROWS = pa.table({"id": [1, 2, 3], "kind": ["a/b", "c d+é", "*"]})
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}

pytestmark = pytest.mark.usefixtures("one_pyiceberg_worker")
both_ways = pytest.mark.parametrize("way", [VENDED, SIGNED])


@pytest.fixture(scope="module")
def server(start_lasting_sandur, minio):
    return start_lasting_sandur(minio=minio)


@pytest.fixture
def bucket(server, minio):
    """A new bucket under a connection that may write."""
    url = minio.new_bucket()
    server.connect(url, read_only=False)
    return url


def keyless_pyiceberg(server, way, credential=None, **properties):
    sign_in = {"credential": credential or server.credential, "oauth2-server-uri": f"{server.url}/v1/oauth/tokens"}
    return RestCatalog("sandur", uri=server.url, **sign_in, **{f"header.{HEADER}": way}, **properties)


def keyless_duckdb(server):
    duck = DuckDb()
    duck.execute(f"ATTACH 'default' AS sandur (TYPE iceberg, ENDPOINT '{server.url}', TOKEN '{server.token}')")
    return closing(duck)


def create(server, name, way=VENDED, **fields):
    namespace, table = name.split(".")
    body = {"name": table, "schema": SCHEMA, **fields}
    return server.call("POST", f"/v1/default/namespaces/{namespace}/tables", body, headers={HEADER: way})


def load(server, name, way=VENDED, **headers):
    return server.call("GET", f"/v1/default/{table_path(name)}", headers={HEADER: way, **headers})


def s3_client(answer):
    config = answer["storage-credentials"][0]["config"]
    return boto3.client(
        "s3",
        endpoint_url=config["s3.endpoint"],
        region_name=config["client.region"],
        aws_access_key_id=config["s3.access-key-id"],
        aws_secret_access_key=config["s3.secret-access-key"],
        aws_session_token=config["s3.session-token"],
    )


def place(url):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def assert_denied(call, **arguments):
    with pytest.raises(ClientError, match="AccessDenied"):
        call(**arguments)


def sign(server, name, method, url, headers=None, body=None, **options):
    uri = url.replace("s3://", f"{server.minio.endpoint}/")
    listed = {key: [value] for key, value in (headers or {}).items()}
    request = {"region": "us-east-1", "method": method, "uri": uri, "headers": listed, "body": body}
    return server.request("POST", f"/v1/default/{table_path(name)}/sign", request, **options)


def send(signed, method, headers=None, data=None):
    assert signed.ok, signed.text
    added = {key: value for key, [value] in signed.json()["headers"].items()}
    return requests.request(method, signed.json()["uri"], headers={**(headers or {}), **added}, data=data, timeout=60)


def linked_delta_table(server, minio):
    """In another bucket and connection than the warehouse, which holds its generated metadata."""
    name, root = f"{unique_name('ns')}.events", minio.new_bucket()
    write_deltalake(f"{root}/events", ROWS, storage_options=minio.deltalake_options)
    server.connect(root, read_only=False)
    server.link(name, f"{root}/events")
    return name, f"{root}/events"


@both_ways
def test_pyiceberg_writes_and_reads(server, way):
    catalog, namespace = keyless_pyiceberg(server, way), server.new_namespace()
    catalog.create_table(f"{namespace}.plain", ROWS.schema).append(ROWS)
    with catalog.create_table_transaction(f"{namespace}.staged", ROWS.schema) as staged:
        with staged.update_spec() as spec:
            spec.add_identity("kind")
        staged.append(ROWS)

    tables = [catalog.load_table(f"{namespace}.{name}") for name in ("plain", "staged")]
    for table in tables * 2:
        assert ("s3.access-key-id" in table.io.properties) == (way == VENDED)
        assert_same_rows(table.scan().to_arrow(), ROWS)


@both_ways
def test_spark_writes_reads_and_deletes_files(server, minio, spark, way):
    catalog = spark.add_catalog(server, {f"header.{HEADER}": way}, storage_keys=False)
    name = f"{server.new_namespace()}.t"
    table = f"{catalog}.{name}"
    spark.execute(f"CREATE TABLE {table} USING iceberg PARTITIONED BY (kind) AS SELECT 1 AS id, 'a/b c' AS kind")
    spark.execute(f"INSERT INTO {table} VALUES (2, 'é*'), (3, 'x')")
    spark.execute(f"DELETE FROM {table} WHERE kind = 'x'")
    assert sorted(spark.execute(f"SELECT * FROM {table}")) == [(1, "a/b c"), (2, "é*")]

    data = f"{server.load(name)['metadata']['location']}/data"
    assert len(minio.files(data)) == 3
    spark.execute(f"CALL {catalog}.system.expire_snapshots('{name}', TIMESTAMP '2999-01-01', 1)")
    assert len(minio.files(data)) == 2

    delta, _ = linked_delta_table(server, minio)
    assert_same_rows(spark.arrow(f"SELECT * FROM {catalog}.{delta}"), ROWS)


def test_duckdb_writes_and_reads(server):
    table = f"sandur.{server.new_namespace()}.t"
    with keyless_duckdb(server) as duck:
        duck.execute(f"CREATE TABLE {table} AS SELECT 1 AS id")
        duck.execute(f"INSERT INTO {table} VALUES (2)")
        assert duck.execute(f"SELECT id FROM {table} ORDER BY id") == [(1,), (2,)]


@both_ways
def test_pyiceberg_reads_a_delta_table(server, minio, way):
    name, _ = linked_delta_table(server, minio)
    assert_same_rows(keyless_pyiceberg(server, way).load_table(name).scan().to_arrow(), ROWS)


def test_duckdb_reads_a_delta_table(server, minio):
    name, _ = linked_delta_table(server, minio)
    with keyless_duckdb(server) as duck:
        assert_same_rows(duck.arrow(f"SELECT * FROM sandur.{name}"), ROWS)


def repaired_delta_table(server, minio, folder):
    name, root = f"{unique_name('ns')}.events", minio.new_bucket()
    write_delta_needing_repairs(folder)
    minio.upload(folder, f"{root}/events")
    server.connect(root)
    server.link(name, f"{root}/events")
    return name


@both_ways
@pytest.mark.parametrize("planner", ["client", "server"])
def test_pyiceberg_reads_repaired_files(server, minio, tmp_path, way, planner):
    name = repaired_delta_table(server, minio, tmp_path)
    catalog = keyless_pyiceberg(server, way, client_with(server, "read", name), **{"scan-planning-mode": planner})
    scan = catalog.load_table(name).scan()
    assert [task.file.file_path.startswith(f"{server.warehouse}/") for task in scan.plan_files()] == [True, True]
    assert_same_rows(scan.to_arrow(), REPAIRED_ROWS)


def test_repaired_files_can_only_be_read_and_only_with_their_own_tables_access(server, minio, tmp_path):
    name = repaired_delta_table(server, minio, tmp_path)
    with keyless_duckdb(server) as duck:
        assert_same_rows(duck.arrow(f"SELECT * FROM sandur.{name}"), REPAIRED_ROWS)
    file = next(iter(keyless_pyiceberg(server, VENDED).load_table(name).scan().plan_files())).file.file_path
    assert "/repaired-" in file
    s3 = s3_client(load(server, name))
    for call, method in [(s3.put_object, "PUT"), (s3.delete_object, "DELETE")]:
        assert_denied(call, **place(file))
        assert sign(server, name, method, file).status_code == 403
    other, _ = linked_delta_table(server, minio)
    assert_denied(s3_client(load(server, other)).get_object, **place(file))
    assert sign(server, other, "GET", file).status_code == 403


def test_even_an_administrator_only_reads_a_delta_table(server, minio):
    name, source = linked_delta_table(server, minio)
    answer = load(server, name)
    renewed = server.call("GET", f"/v1/default/{table_path(name)}/credentials")
    [only] = renewed["storage-credentials"]
    assert [listed["config"] for listed in answer["storage-credentials"]] == [only["config"]] * 2
    s3 = s3_client(answer)
    for file in (f"{source}/_delta_log/{0:020}.json", answer["metadata-location"]):
        assert s3.get_object(**place(file))["Body"].read()
        assert_denied(s3.put_object, **place(file))
        assert sign(server, name, "PUT", file).status_code == 403
    assert_denied(s3.get_object, **place(linked_delta_table(server, minio)[1] + f"/_delta_log/{0:020}.json"))
    other, _ = linked_delta_table(server, minio)
    assert_denied(s3.get_object, **place(server.load(other)["metadata-location"]))


@pytest.mark.parametrize("folder", ["t", 'it\'s "é"', "t%2A", "[s-u]"])
def test_a_credential_fails_on_a_sibling_table(server, bucket, folder):
    namespace = server.new_namespace()
    s3 = s3_client(create(server, f"{namespace}.t", location=f"{bucket}/{folder}"))
    sibling = create(server, f"{namespace}.sibling", location=f"{bucket}/{folder}2")["metadata-location"]
    own, name = place(f"{bucket}/{folder}/f"), bucket.removeprefix("s3://")

    s3.put_object(**own, Body=b"x")
    assert s3.list_objects_v2(Bucket=name, Prefix=f"{folder}/")["KeyCount"] == 2
    for call in (s3.get_object, s3.put_object, s3.delete_object):
        assert_denied(call, **place(sibling))
    assert_denied(s3.copy_object, **own, CopySource=place(sibling))
    for prefix in ("", folder, f"{folder}2/"):
        assert_denied(s3.list_objects_v2, Bucket=name, Prefix=prefix)


def test_a_credential_cannot_make_a_key(server, minio, bucket, tmp_path):
    """This release of MinIO allows that unless the session's policy denies it (GHSA-jjjj-jwhf-8rgr)."""
    config = create(server, f"{server.new_namespace()}.t", location=f"{bucket}/t")["storage-credentials"][0]["config"]
    vended = ":".join(config[f"s3.{key}"] for key in ("access-key-id", "secret-access-key", "session-token"))
    env = {"HOME": str(tmp_path), "MC_HOST_engine": f"http://{vended}@{minio.address}"}
    new_key = [paths.cache() / "checkers/bin/mc", "admin", "accesskey", "create", "engine"]
    refused = subprocess.run(new_key, env=env, capture_output=True, text=True, timeout=60)
    assert refused.returncode != 0 and "Access Denied" in refused.stderr, refused.stderr


@pytest.mark.parametrize("wildcard", ["*", "?", "${aws:username}"])
def test_a_wildcard_in_a_name_widens_nothing(server, bucket, wildcard):
    namespace = server.new_namespace()
    sibling = create(server, f"{namespace}.sibling")["metadata-location"]
    assert_denied(s3_client(create(server, f"{namespace}.{wildcard}")).get_object, **place(sibling))

    answer = create(server, f"{namespace}.placed", f"{VENDED},{SIGNED}", location=f"{bucket}/{wildcard}")
    assert not answer.get("storage-credentials")
    assert not {"s3.access-key-id", "s3.signer"} & answer["config"].keys()
    assert "wildcard" in answer["config"][REASON]
    refusal = server.request("GET", f"/v1/default/{table_path(f'{namespace}.placed')}/credentials")
    assert "wildcard" in error_message(refusal)


def test_a_staged_create_gets_nothing_for_another_tables_folder(server, bucket):
    namespace = server.new_namespace()
    create(server, f"{namespace}.first", location=f"{bucket}/a/first")
    for location in (f"{bucket}/a/first", f"{bucket}/a", "s3://outside-every-connection/t"):
        body = {"name": "thief", "schema": SCHEMA, "stage-create": True, "location": location}
        refusal = server.request("POST", f"/v1/default/namespaces/{namespace}/tables", body, headers={HEADER: VENDED})
        assert location in error_message(refusal)
        assert server.request("GET", f"/v1/default/{table_path(f'{namespace}.thief')}/credentials").status_code == 404


def test_a_registered_table_gets_a_credential_that_the_named_route_renews(server, bucket):
    namespace = server.new_namespace()
    file = create(server, f"{namespace}.old", location=f"{bucket}/t")["metadata-location"]
    server.call("DELETE", f"/v1/default/{table_path(f'{namespace}.old')}")
    body = {"name": "a b/é", "metadata-location": file}
    answer = server.call("POST", f"/v1/default/namespaces/{namespace}/register", body, headers={HEADER: VENDED})

    renewed = server.call("GET", "/" + answer["config"]["client.refresh-credentials-endpoint"])
    for credentials in (answer, renewed):
        assert s3_client(credentials).get_object(**place(file))["Body"].read()
    assert not any(answer["config"][key] in server.log for key in ("s3.secret-access-key", "s3.session-token"))


def test_a_replayed_create_gets_nothing_for_a_folder_that_changed_hands(server, bucket):
    namespace = server.new_namespace()
    path, body = (
        f"/v1/default/namespaces/{namespace}/tables",
        {"name": "t", "schema": SCHEMA, "location": f"{bucket}/t"},
    )
    headers = {HEADER: VENDED, "Idempotency-Key": unique_name("key")}
    assert server.call("POST", path, body, headers=headers)["storage-credentials"]
    server.call("DELETE", f"{path}/t")
    create(server, f"{namespace}.next", location=f"{bucket}/t")
    assert "storage-credentials" not in server.call("POST", path, body, headers=headers)


def test_an_unchanged_table_still_comes_with_a_credential(server):
    name = f"{server.new_namespace()}.t"
    create(server, name)
    assert load(server, name, **{"If-None-Match": "*"})["storage-credentials"]


def test_a_load_that_asks_for_nothing_gets_only_the_stores_address(server, minio):
    name = f"{server.new_namespace()}.t"
    create(server, name)
    answer = server.load(name)
    assert not answer.get("storage-credentials")
    assert answer["config"] == {
        "client.region": minio.region,
        "s3.region": minio.region,
        "s3.endpoint": f"{minio.endpoint}/",
        "s3.path-style-access": "true",
    }


def test_a_store_without_sts_is_signed_for_only_when_the_engine_asks(server, minio):
    bucket, name = minio.new_bucket(), f"{server.new_namespace()}.t"
    settings = {**minio.connection_settings, "sts": False}
    server.call("POST", "/admin/v1/connections", {"name": unique_name("c"), "url": bucket, "s3": settings})
    config = create(server, name, location=f"{bucket}/t")["config"]
    assert "remote signing" in config[REASON]
    assert "s3.signer" not in config

    server.call("POST", f"{WAREHOUSE}/{table_path(name)}/rows", ROWS.select(["id"]).to_pylist())
    table = keyless_pyiceberg(server, f"{VENDED}, {SIGNED}").load_table(name)
    assert_same_rows(table.scan().to_arrow(), ROWS.select(["id"]))


def test_signatures_hold_only_for_the_table_and_the_request_that_was_checked(server, minio, bucket):
    namespace = server.new_namespace()
    name, file = f"{namespace}.t", f"{bucket}/t/f"
    create(server, name, location=f"{bucket}/t")
    sibling = create(server, f"{namespace}.sibling", location=f"{bucket}/t2")["metadata-location"]
    for method, url in (("GET", sibling), ("PUT", sibling), ("GET", f"{bucket}?list-type=2&prefix=t")):
        assert "not signed" in error_message(sign(server, name, method, url), [403])

    upload = sign(server, name, "PUT", file)
    assert send(upload, "PUT", {"x-amz-copy-source": sibling.removeprefix("s3://")}).status_code in (400, 403)
    assert send(upload, "PUT", data=b"x").ok

    def batch(url):
        body = f"<Delete><Object><Key>{place(url)['Key']}</Key></Object></Delete>"
        return body, {"Content-MD5": base64.b64encode(hashlib.md5(body.encode()).digest()).decode()}

    (inside, inside_md5), (outside, outside_md5) = batch(file), batch(sibling)
    assert sign(server, name, "POST", f"{bucket}?delete", body=outside).status_code == 403
    delete = sign(server, name, "POST", f"{bucket}?delete", body=inside)
    assert "AccessDenied" in send(delete, "POST", outside_md5, outside).text
    assert send(delete, "POST", inside_md5, inside).ok
    assert "f" not in minio.files(f"{bucket}/t")
    assert minio.files(f"{bucket}/t2")


def test_an_upload_with_a_trailing_checksum_is_signed(server, minio):
    """As AWS's SDKs upload over HTTPS."""
    name = f"{server.new_namespace()}.t"
    file = f"{create(server, name)['metadata']['location']}/f"
    checksum = base64.b64encode(zlib.crc32(b"rows").to_bytes(4, "big"))
    body = b"4\r\nrows\r\n0\r\nx-amz-checksum-crc32:" + checksum + b"\r\n\r\n"
    headers = {
        "Content-Encoding": "aws-chunked",
        "X-Amz-Trailer": "x-amz-checksum-crc32",
        "X-Amz-Decoded-Content-Length": "4",
    }
    signed = sign(server, name, "PUT", file, headers)
    assert signed.json()["headers"]["x-amz-content-sha256"] == ["STREAMING-UNSIGNED-PAYLOAD-TRAILER"]
    assert send(signed, "PUT", headers, body).ok
    assert minio.client.get_object(**place(file))["Body"].read() == b"rows"


def test_a_multipart_upload_is_signed(server, minio):
    name = f"{server.new_namespace()}.t"
    table = keyless_pyiceberg(server, SIGNED).create_table(name, ROWS.schema)
    file, content = f"{table.location()}/large", bytes(range(256)) * (1 << 18)
    with table.io.new_output(file).create() as output:
        output.write(content)
    stored = minio.client.get_object(**place(file))
    assert "-" in stored["ETag"], "only an upload in parts has such an ETag"
    assert stored["Body"].read() == content


def test_iceberg_java_renews_a_credential(server, minio, spark):
    name, _ = linked_delta_table(server, minio)
    config = load(server, name)["config"]
    route = f"{server.url}/{config['client.refresh-credentials-endpoint']}"
    provider = spark.session._jvm.org.apache.iceberg.aws.s3.VendedCredentialsProvider.create(
        {"uri": server.url, "token": server.token, "credentials.uri": route}
    )
    # Not closed, since that needs a newer AWS SDK than the tests have.
    assert provider.resolveCredentials().sessionToken() == config["s3.session-token"]


def client_with(server, level, name):
    """`id:secret` of a new client that holds `level` on one table."""
    role, (namespace, table) = unique_name(level), name.split(".")
    server.call("POST", "/admin/v1/roles", {"name": role})
    grant = {"role": role, "level": level, "warehouse": "default", "namespace": [namespace], "table": table}
    server.call("POST", "/admin/v1/grants", grant)
    client = server.call("POST", "/admin/v1/clients", {"name": role, "roles": [role]})
    return f"{client['client-id']}:{client['client-secret']}"


@both_ways
def test_a_readers_access_fails_on_a_write(server, minio, way):
    name = f"{server.new_namespace()}.t"
    keyless_pyiceberg(server, way).create_table(name, ROWS.schema)
    keyless_pyiceberg(server, way, client_with(server, "write", name)).load_table(name).append(ROWS)
    table = keyless_pyiceberg(server, way, client_with(server, "read", name)).load_table(name)
    files = minio.files(table.location())

    assert_same_rows(table.scan().to_arrow(), ROWS)
    with pytest.raises((OSError, SignError), match=r"ACCESS_DENIED|sign request 403"):
        table.io.new_output(table.metadata_location).create(overwrite=True).close()
    with pytest.raises((OSError, SignError), match=r"ACCESS_DENIED|Access denied|sign request 403"):
        table.io.delete(table.metadata_location)
    assert minio.files(table.location()) == files


def test_a_staged_table_is_open_only_to_whoever_staged_it(server):
    namespace = server.new_namespace()
    create(server, f"{namespace}.staged", **{"stage-create": True})
    route = f"/v1/default/{table_path(f'{namespace}.staged')}/credentials"
    assert server.call("GET", route)["storage-credentials"]

    other = server.call("POST", "/admin/v1/clients", {"name": unique_name("admin"), "admin": True})
    form = {
        "grant_type": "client_credentials",
        "client_id": other["client-id"],
        "client_secret": other["client-secret"],
    }
    token = requests.post(f"{server.url}/v1/oauth/tokens", form, timeout=60).json()["access_token"]
    assert server.request("GET", route, headers={"Authorization": f"Bearer {token}"}).status_code == 404
