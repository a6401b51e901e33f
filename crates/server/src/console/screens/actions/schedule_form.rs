//! The fields of a schedule, for making one and for changing it.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_operations::upkeep::schedules::ScheduleSpec;
use serde_json::{Value, json};

use super::{optimize, vacuum};
use crate::console::form::Form;
use crate::console::screens::fields::{self, Field, Fields, Input};
use crate::console::screens::names;

const INTERVAL: &[Field] = &[Field::new(
    "every-seconds",
    "Run every",
    Input::IN_DAYS,
    "The first run comes this long after the schedule is made.",
)];

const LINKED: &[Field] = &[Field::new(
    "include-shortcuts",
    "Include linked Delta tables",
    Input::Flag,
    "Their folders belong to another system, whose files are then rewritten and deleted too.",
)];

/// In the order in which they run.
const STEPS: &[Step] = &[
    Step {
        key: "vacuum",
        label: "Vacuum",
        about: "Each run deletes old versions and the files that nothing needs, for good.",
        fields: vacuum::FIELDS,
        dry_run: &[dry_run("vacuum:dry-run")],
    },
    Step {
        key: "optimize",
        label: "Optimize",
        about: "Merges small files and applies deletes. The rows stay the same.",
        fields: optimize::FIELDS,
        dry_run: &[dry_run("optimize:dry-run")],
    },
];

struct Step {
    key: &'static str,
    label: &'static str,
    about: &'static str,
    fields: &'static [Field],
    /// The API lets a schedule have it, and saving the form must not make such a schedule a real one.
    dry_run: &'static [Field],
}

const fn dry_run(name: &'static str) -> Field {
    Field::new(name, "Only a dry run", Input::Flag, "Changes nothing.")
}

impl Step {
    fn all_fields(&self) -> Vec<Field> {
        [self.fields, self.dry_run].concat()
    }

    fn inputs<'a>(&self, form: &'a Form) -> [Fields<'a>; 2] {
        [Fields::new(form, self.fields), Fields::new(form, self.dry_run)]
    }
}

#[derive(Template)]
#[template(path = "actions/schedule_fields.html")]
pub(super) struct ScheduleFields<'a> {
    may_cover_warehouse: bool,
    interval: Fields<'a>,
    linked: Fields<'a>,
    steps: &'static [Step],
    form: &'a Form,
}

impl HtmlSafe for ScheduleFields<'_> {}

impl<'a> ScheduleFields<'a> {
    pub fn new(form: &'a Form, may_cover_warehouse: bool) -> Self {
        let interval = Fields::new(form, INTERVAL);
        Self { may_cover_warehouse, interval, linked: Fields::new(form, LINKED), steps: STEPS, form }
    }
}

/// Nothing that deletes is ticked at first.
pub(super) fn preset_new(form: Form, may_cover_warehouse: bool) -> Form {
    let covers = if may_cover_warehouse { "warehouse" } else { "namespace" };
    let form = form.preset("covers", covers).preset("steps", "optimize");
    fields::preset(form, INTERVAL, &json!({"every-seconds": 86_400}))
}

pub(super) fn preset(form: Form, spec: &ScheduleSpec) -> Form {
    let (covers, name) = match (&spec.namespace, &spec.table) {
        (None, _) => ("warehouse", String::new()),
        (Some(namespace), None) => ("namespace", names::namespace_text(namespace)),
        (Some(namespace), Some(table)) => ("table", names::full_name(namespace, table)),
    };
    let settings = json!(spec);
    let chosen = STEPS.iter().map(|step| step.key).filter(|&key| settings.get(key).is_some());
    let mut form = form.preset("covers", covers).preset("name", name).preset_all("steps", chosen);
    for step in STEPS {
        form = fields::preset(form, &step.all_fields(), &settings[step.key]);
    }
    fields::preset(form, &[INTERVAL, LINKED].concat(), &settings)
}

/// The body for the API.
pub(super) fn read(form: &Form) -> Result<Value> {
    form.required("every-seconds")?;
    let mut settings = fields::read(form, &[INTERVAL, LINKED].concat())?;
    match form.value("covers") {
        "warehouse" => {}
        "namespace" => {
            form.required("name")?;
            settings.insert("namespace".to_owned(), json!(names::namespace_in(form, "name")?));
        }
        "table" => {
            let table = names::table_in(form, "name", None)?;
            settings.insert("namespace".to_owned(), json!(table.namespace));
            settings.insert("table".to_owned(), json!(table.name));
        }
        _ => return Err(form.blame("covers", Error::invalid("Choose what the schedule covers"))),
    }
    if !form.is_checked("steps") {
        return Err(Error::invalid("Tick Vacuum, Optimize or both"));
    }
    for step in STEPS.iter().filter(|step| form.has("steps", step.key)) {
        settings.insert(step.key.to_owned(), Value::Object(fields::read(form, &step.all_fields())?));
    }
    Ok(Value::Object(settings))
}

/// Has an error of the API shown at its field.
pub(super) fn blame(form: &Form, error: Error) -> Error {
    if matches!(error.kind(), ErrorKind::NoSuchNamespace | ErrorKind::NoSuchTable) {
        return form.blame("name", error);
    }
    fields::blame(form, &[INTERVAL, vacuum::FIELDS, optimize::FIELDS].concat(), error)
}

/// Such as `Vacuum, Optimize (dry run)`.
pub(super) fn steps_in_words(spec: &ScheduleSpec) -> String {
    let settings = json!(spec);
    let words = STEPS.iter().filter_map(|step| {
        let is_dry_run = settings.get(step.key)?["dry-run"] == true;
        Some(format!("{}{}", step.label, if is_dry_run { " (dry run)" } else { "" }))
    });
    words.collect::<Vec<_>>().join(", ")
}
