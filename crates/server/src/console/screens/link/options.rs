//! The fields of a new shortcut's options.

use crate::console::screens::api_fields::{Field, Input, Section};

pub(super) const OPTIONS: &[Section] = &[
    Section {
        title: "Conversion",
        fields: &[
            Field::new(
                "history",
                "Versions to keep",
                Input::Integer,
                "How many versions the other format keeps. By default, 100.",
            ),
            Field::new(
                "on-failure",
                "If a table stops converting",
                Input::Choice(&[("", "Refuse readers"), ("last-good", "Serve the last good version")]),
                "",
            ),
            Field::new(
                "repair",
                "Files to repair",
                Input::Choice(&[
                    ("", "Those that an engine would misread"),
                    ("all", "Also those that make one fail"),
                ]),
                "",
            ),
            Field::new(
                "repair-bytes",
                "Most storage for repairs",
                Input::Size,
                "For each table. By default, the server's limit.",
            ),
            Field::new(
                "leave-out",
                "Columns to leave out",
                Input::Lines,
                "One on each line, such as address.city. The other format doesn't show them.",
            ),
            Field::new(
                "ignore-stats",
                "Publish no column statistics",
                Input::Flag,
                "If the source's are wrong.",
            ),
        ],
    },
    Section {
        title: "Source and protection",
        fields: &[
            Field::new(
                "extra-roots",
                "Other folders with the table's files",
                Input::Lines,
                "One on each line. Each must lie under a connection.",
            ),
            Field::new(
                "source-format",
                "Source, if a folder has both formats",
                Input::Choice(&[("", "Find out"), ("delta", "Delta"), ("iceberg", "Iceberg")]),
                "",
            ),
            Field::new(
                "moved",
                "An Iceberg table was moved or copied here",
                Input::Flag,
                "It can then be read as Delta only.",
            ),
            Field::new("protected", "Refuse to drop the shortcut", Input::Flag, ""),
        ],
    },
    Section {
        title: "Delta tables",
        fields: &[
            Field::new(
                "format-version",
                "Show as",
                Input::Choice(&[("", "Iceberg version 2"), ("3", "Iceberg version 3")]),
                "Version 3 keeps deletion vectors and variants as they are. Fewer engines read it.",
            ),
            Field::new(
                "generate-in",
                "Generated files",
                Input::Choice(&[
                    ("", "Go where the connection says"),
                    ("table", "Go in the table's own folder"),
                    ("translation-location", "Stay outside the table's folder"),
                ]),
                "",
            ),
            Field::new(
                "time-zone",
                "The writer's time zone",
                Input::Text,
                "Such as America/Los_Angeles, if the table doesn't show it.",
            ),
            Field::new(
                "writable",
                "Let Iceberg engines write",
                Input::Flag,
                "Their commits go to the Delta log.",
            ),
            Field::new(
                "backfill",
                "Convert earlier versions too",
                Input::Flag,
                "As far back as the versions to keep and the log reach.",
            ),
            Field::new(
                "utc-readers",
                "Every DuckDB session is in UTC",
                Input::Flag,
                "INT96 timestamps then need no repair.",
            ),
        ],
    },
];
