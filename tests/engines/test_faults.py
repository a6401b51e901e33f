"""Operations under a store and a database link that fail on demand. See docs/faults.md."""

import time
from collections import Counter
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest

from harness.faults.database import PING, SWAP_POINTERS
from harness.faults.injector import Injector
from harness.faults.matrix import WORST_FAULT, Matrix, sampled_cases
from harness.faults.operations import OPERATIONS, Commit
from harness.faults.relay import Kind
from harness.faults.rig import Rig
from harness.faults.trial import CACHE_SECONDS, Outcome, judge, outcome_of
from harness.postgres import Postgres
from harness.sandur import error_message

POOL_SIZE = 16


@pytest.fixture(scope="module")
def new_rig(tmp_path_factory, minio):
    # Faults cause many new connections, and SCRAM is slow in a debug build.
    with closing(Postgres(auth="password")) as postgres:
        yield lambda: Rig(tmp_path_factory.mktemp("sandur"), postgres, minio)


@pytest.fixture(scope="module")
def matrix(request, new_rig):
    """Starts on the cases of all selected operations at once."""
    selected = [item.callspec.params["operation"] for item in request.session.items if "matrix" in item.fixturenames]
    seed = None if request.config.getoption("every_step") else request.config.getoption("fault_seed")
    with closing(Matrix(new_rig, selected, seed)) as started:
        yield started


@pytest.fixture(scope="module")
def rig(new_rig):
    with closing(new_rig()) as made:
        yield made


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_fault_at_any_step_loses_nothing_and_is_answered_truthfully(matrix, operation):
    cases = matrix.cases(operation)
    failures = [f"{fault} at {step}: {it.exception()!r}" for (step, fault), it in cases.items() if it.exception()]
    assert not failures, f"{len(failures)} of {len(cases)} cases failed:\n" + "\n".join(failures)
    outcomes = Counter(str(case.result()) for case in cases.values())
    print(f"{operation}: {len({step for step, _ in cases})} steps, {len(cases)} cases, {dict(outcomes)}")
    assert set(outcomes) != {Outcome.DONE}, "No fault reached the client"


@pytest.mark.parametrize("operation", ["append-iceberg", "append-delta"])
def test_the_judge_notices_a_doubled_write_a_lost_one_and_a_false_refusal(rig, operation):
    append, untouched = OPERATIONS[operation](rig), OPERATIONS[operation](rig)
    with rig.ruled_by(lambda request: Kind.ERROR if request.label.startswith("SELECT") else None):
        refusal = append.send()
    assert not judge(append, refusal)
    success = append.send()
    assert judge(append, success)

    with pytest.raises(AssertionError, match=r"Found .*ids=\[1\],"):
        judge(untouched, success)
    with pytest.raises(AssertionError, match=r"Found .*ids=\[1, 2\],.* after 503"):
        judge(append, refusal)
    with pytest.raises(AssertionError, match=r"Found .*ids=\[1, 2, 2\],"):
        judge(append, append.send())


@pytest.mark.parametrize(
    ("operation", "ending"), [("vacuum-iceberg", ".parquet"), ("commit", ".json"), ("append-delta", ".parquet")]
)
def test_the_judge_notices_a_deleted_live_file(rig, operation, ending):
    """The first such file, which in Iceberg only the table's history needs."""
    written = []
    with rig.ruled_by(lambda request: written.append(request.target) if request.label.startswith("PUT") else None):
        made = OPERATIONS[operation](rig)
    assert made.state() == made.before
    bucket, _, key = urlsplit(next(file for file in written if file.endswith(ending))).path[1:].partition("/")
    rig.minio.client.delete_object(Bucket=bucket, Key=key)
    with pytest.raises(AssertionError, match=f"The live file .*{key} is gone"):
        made.state()


def test_the_judge_notices_a_lost_event_and_an_invented_one(rig):
    commit = OPERATIONS["commit"](rig)
    assert judge(commit, commit.send())
    change_newest = "UPDATE events SET type = %s WHERE position = (SELECT max(position) FROM events)"
    with psycopg.connect(rig.database_url, autocommit=True) as database:
        for wrong_type in ("sandur.other", "sandur.table.dropped"):
            database.execute(change_newest, [wrong_type])
            with pytest.raises(AssertionError, match="The events of"):
                commit.check_events()


@pytest.mark.parametrize("keyed", [False, True])
def test_a_commit_is_made_by_one_statement_whose_answer_the_matrix_always_loses(rig, keyed):
    commit, injector = Commit(rig, "t", keyed=keyed), Injector()
    with rig.ruled_by(injector):
        answer = commit.send()
    assert judge(commit, answer)
    [swap] = [step for step in injector.steps if "UPDATE entries" in step.label]
    assert swap.label.startswith(SWAP_POINTERS)
    assert (swap, WORST_FAULT) in sampled_cases(injector.steps, "any seed")


def test_the_judge_takes_no_conflict_for_an_answer(rig):
    commit = OPERATIONS["commit"](rig)
    rig.append(commit.tables[0], [3])
    with pytest.raises(AssertionError, match="answered with 409"):
        outcome_of(commit.send())


def test_a_commit_that_is_sent_twice_succeeds_twice_and_lands_once(rig):
    commit = OPERATIONS["commit"](rig)
    assert judge(commit, commit.send())
    assert judge(commit, commit.send())


@pytest.mark.parametrize("kind", [Kind.CUT, Kind.TIMEOUT])
def test_the_server_answers_503_while_the_database_is_away_and_recovers(rig, kind):
    commit = OPERATIONS["commit"](rig)
    with rig.ruled_by(lambda request: kind if request.link == "database" else None):
        answer = commit.send()
        assert "database" in error_message(answer, [503]) and answer.headers["Retry-After"]
        assert rig.sandur.request("GET", "/ready").status_code == 503
        assert rig.sandur.request("GET", "/health").ok
    assert rig.insist(lambda: rig.sandur.request("GET", "/ready")).ok
    assert not judge(commit, answer)
    assert judge(commit, commit.send())


def test_a_create_that_was_made_is_not_refused_when_its_answer_needs_the_database(rig):
    tables, made = f"/v1/default/namespaces/{rig.sandur.new_namespace()}/tables", []

    def fail_once_made(request):
        if request.label.startswith("COMMIT"):
            time.sleep(CACHE_SECONDS)
            made.append(request)
        return Kind.ERROR if made and request.label.startswith("SELECT") else None

    with rig.ruled_by(fail_once_made):
        answer = rig.sandur.request("POST", tables, {"name": "t", "schema": {"type": "struct", "fields": []}})
    assert "The change was made" in error_message(answer, [500])
    assert rig.insist(lambda: rig.sandur.request("GET", f"{tables}/t")).ok


def test_a_secret_in_the_databases_url_stays_out_of_the_log(start_sandur, postgres):
    url = postgres.new_database()
    server = start_sandur(database_url=f"{url}{'&' if '?' in url else '?'}sslpassword=7654321987")
    assert server.request("GET", "/ready").ok
    assert "7654321987" not in server.log


def test_links_that_die_between_statements_dont_use_up_the_pool(rig):
    table, deaths = OPERATIONS["append-iceberg"](rig).tables[0], []

    def die_at_ping(request):
        if request.label == PING:
            deaths.append(request)
            return Kind.TIMEOUT
        return None

    deadline = time.monotonic() + 120
    with rig.ruled_by(die_at_ping):
        while len(deaths) <= POOL_SIZE:
            assert rig.load(table) and time.monotonic() < deadline
    assert rig.load(table)
