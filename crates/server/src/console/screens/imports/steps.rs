//! Where in the wizard a page is.

use askama::Template;
use askama::filters::HtmlSafe;

use crate::console::icon::Icon;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Step {
    Connection,
    Source,
    Tables,
    Review,
    Import,
    /// After the last.
    Finished,
}

const SHOWN: [(Step, &str); 5] = [
    (Step::Connection, "Connection"),
    (Step::Source, "Source"),
    (Step::Tables, "Tables"),
    (Step::Review, "Review"),
    (Step::Import, "Import"),
];

#[derive(Template)]
#[template(path = "imports/steps.html")]
pub(super) struct Steps {
    marks: Vec<Mark>,
}

impl HtmlSafe for Steps {}

struct Mark {
    label: &'static str,
    is_done: bool,
    is_current: bool,
}

impl Steps {
    pub fn at(current: Step) -> Self {
        let marks =
            SHOWN.map(|(step, label)| Mark { label, is_done: step < current, is_current: step == current });
        Self { marks: marks.into() }
    }
}
