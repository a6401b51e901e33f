//! The request that is most likely to mend a table's problem.

use sandur_catalog::convert::conversion_failure;
use sandur_catalog::mirror::mirror_failure;
use sandur_core::error::{Error, Result};
use sandur_state::access::{Call, Level};
use sandur_state::{Db, Entry, FindingTopic, TroubledTable};

use super::problem::{Problem, ProblemKind, RemedyAction};

/// As a refusal spells them when it names one as the way out.
const SHORTCUT_OPTIONS: [&str; 9] = [
    "`extra-roots`",
    "`format-version`",
    "`generate-in`",
    "`leave-out`",
    "`moved`",
    "`repair-bytes`",
    "`source-format`",
    "`time-zone`",
    "`utc-readers`",
];

/// Empty if what is stored as failed is no problem.
pub(super) fn problems_of_table(call: &Call, table: &TroubledTable) -> Result<Vec<Problem>> {
    let conversion = table.conversion_record.as_deref().map_or(Ok(None), conversion_failure)?;
    let mirror = table.mirror_record.as_deref().map_or(Ok(None), mirror_failure)?;
    let errors = [
        (ProblemKind::UnreadableTable, &table.source_problem),
        (ProblemKind::FailedConversion, &conversion),
        (ProblemKind::StoppedMirror, &mirror),
        (ProblemKind::NeedsOptimize, &table.files_problem),
    ];
    let mut problems = Vec::new();
    for (kind, error) in errors {
        let Some(error) = error else { continue };
        problems.push(Problem { action: action_for(call, table, kind, error), ..Problem::of(kind, error) });
    }
    Ok(problems)
}

/// Those that a report would list for this table.
pub(crate) async fn problems_of_entry(db: &Db, call: &Call, entry: &Entry) -> Result<Vec<Problem>> {
    let table = TroubledTable {
        identifier: entry.identifier.clone(),
        lineage: entry.lineage.clone(),
        is_linked: entry.shortcut.is_some(),
        source_problem: db.finding(entry.id, FindingTopic::Source).await?.problem,
        files_problem: db.finding(entry.id, FindingTopic::Files).await?.problem,
        conversion_record: entry.conversion.as_ref().map(|conversion| conversion.record.clone()),
        mirror_record: db.mirror(entry.id).await?.map(|mirror| mirror.record),
    };
    problems_of_table(call, &table)
}

/// `None` if the caller lacks the grant for it.
fn action_for(call: &Call, table: &TroubledTable, kind: ProblemKind, error: &Error) -> Option<RemedyAction> {
    let lineage = &table.lineage[..];
    let names_option = SHORTCUT_OPTIONS.iter().any(|option| error.message().contains(option));
    let (action, level, object) = match kind {
        ProblemKind::NeedsOptimize => (RemedyAction::Optimize, Level::Write, lineage),
        _ if names_option && table.is_linked => {
            (RemedyAction::ChangeOptions, Level::Manage, lineage.split_last()?.1)
        }
        _ if names_option => (RemedyAction::SetProperties, Level::Write, lineage),
        ProblemKind::FailedConversion => (RemedyAction::RetryConversion, Level::Read, lineage),
        ProblemKind::StoppedMirror => (RemedyAction::RetryMirror, Level::Manage, lineage),
        _ => return None,
    };
    call.caller.holds(level, object).then_some(action)
}
