//! One thing that is wrong, and what to do about it.

use sandur_catalog::convert::code_of;
use sandur_core::error::{Error, ErrorKind};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = HealthProblemKind)]
pub enum ProblemKind {
    UnreadableTable,
    FailedConversion,
    StoppedMirror,
    NeedsOptimize,
    UnreadableFolder,
    FailedSchedule,
    FailedImport,
    InterruptedJob,
    UnreachableConnection,
    ExpiringCertificate,
}

impl ProblemKind {
    pub const ALL: [Self; 10] = [
        Self::UnreadableTable,
        Self::FailedConversion,
        Self::StoppedMirror,
        Self::NeedsOptimize,
        Self::UnreadableFolder,
        Self::FailedSchedule,
        Self::FailedImport,
        Self::InterruptedJob,
        Self::UnreachableConnection,
        Self::ExpiringCertificate,
    ];

    /// For an error that names no way out of its own.
    fn remedy(self) -> &'static str {
        match self {
            Self::UnreadableTable | Self::UnreadableFolder => {
                "Check that the files are there, and that the connection or remote catalog answers and lets Sandur in"
            }
            Self::FailedConversion => {
                "Remove the cause. To try again at once, POST the table's namespace to the warehouse's conversions"
            }
            Self::StoppedMirror => "Remove the cause, and the mirror goes on by itself",
            Self::NeedsOptimize => "Optimize the table, or give it a schedule that does",
            Self::FailedSchedule => {
                "Remove the cause before the schedule's next run, or change or delete the schedule"
            }
            Self::FailedImport => {
                "Remove the cause and run or refresh the import again, or delete the import"
            }
            Self::InterruptedJob => {
                "Find out why the server kept stopping while it ran, such as for lack of memory. Then start the same work again"
            }
            Self::UnreachableConnection => {
                "Check the store, the network and the connection's credentials. Delete a connection that is no longer needed"
            }
            Self::ExpiringCertificate => {
                "Replace the files of --tls-cert and --tls-key. The server takes them up without a restart"
            }
        }
    }
}

/// A request about the object that has a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RemedyAction {
    RetryConversion,
    ChangeOptions,
    SetProperties,
    RetryMirror,
    Optimize,
    EditSchedule,
    RefreshImport,
    EditImport,
    EditConnection,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = HealthProblem)]
pub struct Problem {
    /// The label under which the metrics count it.
    pub kind: ProblemKind,
    /// Names the cause, as in conversion logs and errors.
    pub code: String,
    pub details: String,
    pub remedy: String,
    /// The request that goes with the remedy. Null if there is none, or the caller may not make it.
    pub action: Option<RemedyAction>,
}

impl Problem {
    pub fn new(kind: ProblemKind, code: &str, details: &str) -> Self {
        Self {
            kind,
            code: code.to_owned(),
            details: details.to_owned(),
            remedy: kind.remedy().to_owned(),
            action: None,
        }
    }

    /// A refusal's message gives the cause in its first sentence, and then the way out.
    pub fn of(kind: ProblemKind, error: &Error) -> Self {
        let code = code_of(error);
        match error.message().split_once(". ") {
            Some((cause, way_out)) if error.kind() == ErrorKind::Refused => {
                Self { remedy: way_out.to_owned(), ..Self::new(kind, code, cause) }
            }
            _ => Self::new(kind, code, error.message()),
        }
    }
}
