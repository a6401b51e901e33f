"""Shortcuts to the folders of real Iceberg tables."""

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog

from harness.clients import pyiceberg_catalog
from harness.rows import assert_same_rows
from harness.sandur import error_message, table_path


def test_a_table_of_another_catalog_is_followed_on_minio_until_it_is_made_again(shared_sandur, minio, tmp_path):
    bucket, name = minio.new_bucket(), f"{shared_sandur.new_namespace()}.t"
    storage = {"s3.endpoint": minio.endpoint, "s3.region": minio.region, **minio.iceberg_keys}
    other = SqlCatalog("other", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=bucket, **storage)
    other.create_namespace("db")
    rows = pa.table({"id": [1, 2]})
    source = other.create_table("db.t", rows.schema)
    shared_sandur.connect(bucket)
    shared_sandur.link(name, source.location())
    catalog = pyiceberg_catalog(shared_sandur)

    source.append(rows)
    assert_same_rows(catalog.load_table(name).scan().to_arrow(), rows)
    source.update_schema().rename_column("id", "key").commit()
    assert_same_rows(catalog.load_table(name).scan().to_arrow(), rows.rename_columns(["key"]))

    other.drop_table("db.t")
    second = other.create_table("db.t", rows.schema, source.location())
    message = error_message(shared_sandur.request("GET", f"/v1/default/{table_path(name)}"))
    assert str(source.metadata.table_uuid) in message
    assert str(second.metadata.table_uuid) in message
    shared_sandur.link(f"{name}_pinned", second.metadata_location)
    assert catalog.load_table(f"{name}_pinned").metadata.table_uuid == second.metadata.table_uuid
