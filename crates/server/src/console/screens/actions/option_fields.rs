//! A shortcut's options, in the words of their form.

use super::fields::{Control, Field, IN_GIB};

/// A title, and its fields.
pub(super) type Section = (&'static str, &'static [Field]);

pub(super) const SAFETY: Section = (
    "Safety",
    &[
        Field {
            name: "protected",
            label: "Protected",
            control: Control::Flag,
            hint: "Nobody can drop it, not even an administrator.",
        },
        Field {
            name: "on-failure",
            label: "If a new version doesn't convert",
            control: Control::Choice(&[
                ("refuse", "Readers of the other format fail"),
                ("last-good", "They get the last good version"),
            ]),
            hint: "",
        },
    ],
);

pub(super) const CONVERSION: Section = (
    "In the other format",
    &[
        Field {
            name: "history",
            label: "Versions to keep",
            control: Control::Integer,
            hint: "How far back readers of the other format can travel.",
        },
        Field {
            name: "repair",
            label: "Files to repair",
            control: Control::Choice(&[
                ("needed", "Those that an engine would misread"),
                ("all", "Also those that only make an engine fail"),
            ]),
            hint: "",
        },
        Field {
            name: "repair-bytes",
            label: "Storage for repairs",
            control: IN_GIB,
            hint: "A table that needs more is refused. Blank means the server's limit.",
        },
        Field {
            name: "leave-out",
            label: "Columns to leave out",
            control: Control::List,
            hint: "Such as notes, address.city. Readers of the other format don't see them.",
        },
        Field {
            name: "ignore-stats",
            label: "Publish no statistics",
            control: Control::Flag,
            hint: "For a source whose column statistics are wrong.",
        },
    ],
);

pub(super) const DELTA: Section = (
    "Delta as Iceberg",
    &[
        Field {
            name: "format-version",
            label: "Iceberg format version",
            control: Control::Choice(&[
                ("2", "2, with position deletes"),
                ("3", "3, with deletion vectors and variant"),
            ]),
            hint: "",
        },
        Field {
            name: "time-zone",
            label: "The writer's time zone",
            control: Control::Text,
            hint: "Such as America/Los_Angeles, if the table doesn't show it.",
        },
        Field {
            name: "generate-in",
            label: "Keep generated files",
            control: Control::Choice(&[
                ("", "Where the connection says"),
                ("table", "In the table's own folder"),
                ("translation-location", "Outside the table's folder"),
            ]),
            hint: "",
        },
        Field {
            name: "writable",
            label: "Writable",
            control: Control::Flag,
            hint: "Iceberg engines may commit to the Delta table.",
        },
        Field {
            name: "backfill",
            label: "Convert earlier versions",
            control: Control::Flag,
            hint: "Also those from before the table was linked.",
        },
        Field {
            name: "utc-readers",
            label: "Every DuckDB session is in UTC",
            control: Control::Flag,
            hint: "INT96 timestamps then need no repair. A session in another zone would misread them.",
        },
    ],
);

pub(super) const SOURCE: Section = (
    "Source",
    &[
        Field {
            name: "extra-roots",
            label: "Other folders with the table's files",
            control: Control::List,
            hint: "URLs or absolute paths, with commas between them.",
        },
        Field {
            name: "source-format",
            label: "In a folder with both formats, the source is",
            control: Control::Choice(&[
                ("", "Recognised by Sandur"),
                ("delta", "Delta"),
                ("iceberg", "Iceberg"),
            ]),
            hint: "",
        },
    ],
);

pub(super) const ICEBERG: Section = (
    "Iceberg as Delta",
    &[Field {
        name: "moved",
        label: "Moved or copied here",
        control: Control::Flag,
        hint: "Its metadata still names another folder. It then reads only as Delta.",
    }],
);

pub(super) const ALL: [Section; 5] = [SAFETY, CONVERSION, DELTA, ICEBERG, SOURCE];
