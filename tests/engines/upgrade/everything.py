"""Runs every check on a stored catalog, whichever release made it and however it got here."""

from harness.sandur import Sandur
from upgrade import formats, mirrors, monitoring, posts, sign_ins, upkeep
from upgrade.checks import Checks
from upgrade.site import PAUSED, Site


def check_everything(site: Site) -> Sandur:
    """Returns the server, still running."""
    is_later = site.is_since("0.2.0")
    paused = Checks(site, site.start(PAUSED))
    paused.answers_are_the_same()
    paused.credentials_sign_in()
    paused.a_plan_goes_on()
    if is_later:
        sign_ins.check_roles_of_people(paused)
        sign_ins.check_console_sessions(paused)
        monitoring.check_events(paused)
        monitoring.check_audit_records(paused)
        monitoring.delete_watched_commit(site)
    paused.server.stop()

    checks = Checks(site, site.start(*(monitoring.HEALTH_PASSES if is_later else ())))
    checks.rows_are(site.facts["rows"])
    checks.waiting_work_gets_done()
    checks.a_staged_table_commits_and_a_dropped_one_comes_back()
    checks.delta_as_iceberg_goes_on()
    checks.a_large_delta_table_finds_its_files_by_the_stored_index()
    checks.iceberg_as_delta_goes_on()
    checks.imports_go_on()
    if is_later:
        upkeep.check_vacuum_has_kept_them(checks)
        formats.check_repaired_copies_are_reused(checks)
        formats.check_vectors_of_version_3_are_kept(checks)
        formats.check_patch_is_served(checks)
        formats.check_an_iceberg_engine_writes_on(checks)
        formats.check_served_versions_are_not_reused(checks)
        mirrors.check_adopted_table_goes_on(checks)
        mirrors.check_failed_and_stopped_mirrors_start_again(checks)
        mirrors.check_mirror_has_ended(checks)
        posts.check_folder_table_goes_on(checks)
        monitoring.check_waiting_events_are_delivered(checks)
        monitoring.check_deleted_commit_is_found(checks)
        sign_ins.check_own_key_ends_with_its_token(checks)
    return checks.server
