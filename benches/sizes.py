"""How much work each benchmark does."""

from dataclasses import dataclass

CLIENTS = 16


@dataclass(frozen=True)
class Size:
    seconds: float
    """The length of each measurement of a rate."""
    repeats: int
    """Of work that takes seconds. The median counts."""
    samples: int
    """Of single requests. The median counts."""
    flood: int
    """Clients, where there are to be too many."""
    snapshots: int
    few_tables: int
    many_tables: int
    files: int
    commits: int
    """That the `files` are spread over."""
    long_log: int
    steady_commits: int
    columns: int
    scan_megabytes: int
    busy_megabytes: int
    """Imported or clustered beside loads."""
    import_megabytes: int
    bomb_megabytes: int
    """Of inflated metadata, which must be above the server's limit. 0 leaves that figure out."""
    posters: int
    post_megabytes: int
    """Of the rows in a gzipped post."""
    post_columns: int
    report_megabytes: int
    soak_seconds: float
    append_versions: int
    job_megabytes: int
    optimize_megabytes: int
    repair_megabytes: int
    """Of the small file, and of each row group of the large one."""
    postgres_auth: str = "scram-sha-256"


SIZES = {
    "tiny": Size(
        seconds=0.1,
        repeats=1,
        samples=2,
        flood=CLIENTS,
        snapshots=200,
        few_tables=200,
        many_tables=400,
        files=20,
        commits=4,
        long_log=30,
        steady_commits=8,
        columns=40,
        scan_megabytes=2,
        busy_megabytes=1,
        import_megabytes=1,
        bomb_megabytes=0,
        posters=3,
        post_megabytes=1,
        post_columns=50,
        report_megabytes=1,
        soak_seconds=1,
        append_versions=6,
        job_megabytes=128,
        optimize_megabytes=1,
        repair_megabytes=1,
        # A debug build under load takes seconds over each SCRAM exchange.
        postgres_auth="password",
    ),
    "small": Size(
        seconds=2,
        repeats=1,
        samples=20,
        flood=800,
        snapshots=1_000,
        few_tables=1_000,
        many_tables=10_000,
        files=2_000,
        commits=20,
        long_log=1_500,
        steady_commits=300,
        columns=4_000,
        scan_megabytes=50,
        busy_megabytes=50,
        import_megabytes=50,
        bomb_megabytes=1_000,
        posters=40,
        post_megabytes=12,
        post_columns=10_000,
        report_megabytes=16,
        soak_seconds=45,
        append_versions=300,
        job_megabytes=128,
        optimize_megabytes=50,
        repair_megabytes=8,
    ),
    "full": Size(
        seconds=5,
        repeats=3,
        samples=100,
        flood=4_000,
        snapshots=10_000,
        few_tables=1_000,
        many_tables=100_000,
        files=100_000,
        commits=100,
        long_log=10_000,
        steady_commits=1_250,
        columns=10_000,
        scan_megabytes=1_000,
        busy_megabytes=1_000,
        import_megabytes=2_000,
        bomb_megabytes=10_000,
        posters=200,
        post_megabytes=12,
        post_columns=10_000,
        report_megabytes=16,
        soak_seconds=600,
        append_versions=5_000,
        job_megabytes=256,
        optimize_megabytes=2_560,
        repair_megabytes=128,
    ),
}
