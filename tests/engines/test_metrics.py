"""The reports that Iceberg Java sends, as they show in /metrics."""

from harness.process import wait_until


def test_sparks_commit_and_scan_reports_are_summed(local_sandur, spark):
    table = f"{spark.add_catalog(local_sandur)}.{local_sandur.new_namespace()}.t"
    spark.execute(f"CREATE TABLE {table} (id long) USING iceberg")
    spark.execute(f"INSERT INTO {table} VALUES (1), (2), (3)")
    spark.execute(f"SELECT * FROM {table} WHERE id > 1")
    expected = [
        'sandur_engine_counts_total{report="commit",counter="added-records"} 3',
        'sandur_engine_counts_total{report="scan",counter="result-data-files"} 1',
        'sandur_engine_duration_seconds_count{report="commit"} 1',
        'sandur_engine_duration_seconds_count{report="scan"} 1',
    ]
    wait_until(lambda: set(expected) <= set(local_sandur.request("GET", "/metrics").text.splitlines()), "reports", 20)
