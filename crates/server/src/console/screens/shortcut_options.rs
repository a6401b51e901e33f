//! A shortcut's options, for the form that links it and for the one that changes them.

use super::fields::{Field, Input, Section};

pub(super) const SAFETY: Section = Section {
    title: "Safety",
    fields: &[
        Field::new("protected", "Protected", Input::Flag, "Nobody can drop it, not even an administrator."),
        Field::new(
            "on-failure",
            "If a new version doesn't convert",
            Input::Choice(&[
                ("refuse", "Readers of the other format fail"),
                ("last-good", "They get the last good version"),
            ]),
            "",
        ),
    ],
};

pub(super) const CONVERSION: Section = Section {
    title: "In the other format",
    fields: &[
        Field::new(
            "history",
            "Versions to keep",
            Input::Integer,
            "How far back readers of the other format can travel. By default, 100 versions.",
        ),
        Field::new(
            "repair",
            "Files to repair",
            Input::Choice(&[
                ("needed", "Those that an engine would misread"),
                ("all", "Also those that only make an engine fail"),
            ]),
            "",
        ),
        Field::new(
            "repair-bytes",
            "Storage for repairs",
            Input::IN_GIB,
            "A table that needs more is refused. Blank means the server's limit.",
        ),
        Field::new(
            "leave-out",
            "Columns to leave out",
            Input::List,
            "Such as notes, address.city. Readers of the other format don't see them.",
        ),
        Field::new(
            "ignore-stats",
            "Publish no statistics",
            Input::Flag,
            "For a source whose column statistics are wrong.",
        ),
    ],
};

pub(super) const DELTA: Section = Section {
    title: "Delta as Iceberg",
    fields: &[
        Field::new(
            "format-version",
            "Iceberg format version",
            Input::Choice(&[
                ("2", "2, with position deletes"),
                ("3", "3, with deletion vectors and variant"),
            ]),
            "Fewer engines read version 3.",
        ),
        Field::new(
            "time-zone",
            "The writer's time zone",
            Input::Text,
            "Such as America/Los_Angeles, if the table doesn't show it.",
        ),
        Field::new(
            "generate-in",
            "Keep generated files",
            Input::Choice(&[
                ("", "Where the connection says"),
                ("table", "In the table's own folder"),
                ("translation-location", "Outside the table's folder"),
            ]),
            "",
        ),
        Field::new("writable", "Writable", Input::Flag, "Iceberg engines may commit to the Delta table."),
        Field::new(
            "backfill",
            "Convert earlier versions",
            Input::Flag,
            "Also those from before the table was linked.",
        ),
        Field::new(
            "utc-readers",
            "Every DuckDB session is in UTC",
            Input::Flag,
            "INT96 timestamps then need no repair. A session in another zone would misread them.",
        ),
    ],
};

pub(super) const SOURCE: Section = Section {
    title: "Source",
    fields: &[
        Field::new(
            "extra-roots",
            "Other folders with the table's files",
            Input::List,
            "URLs or absolute paths, with commas between them. Each must lie under a connection.",
        ),
        Field::new(
            "source-format",
            "In a folder with both formats, the source is",
            Input::Choice(&[("", "Recognised by Sandur"), ("delta", "Delta"), ("iceberg", "Iceberg")]),
            "",
        ),
    ],
};

pub(super) const ICEBERG: Section = Section {
    title: "Iceberg as Delta",
    fields: &[Field::new(
        "moved",
        "Moved or copied here",
        Input::Flag,
        "Its metadata still names another folder. It then reads only as Delta.",
    )],
};

pub(super) const ALL: &[Section] = &[SAFETY, CONVERSION, DELTA, ICEBERG, SOURCE];
