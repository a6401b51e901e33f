//! The fields of the parameters with which rows are posted.

use crate::console::screens::fields::{Field, Input, Section};

pub(super) const OPTIONS: &[Section] = &[
    Section {
        title: "Columns",
        fields: &[
            Field::new(
                "add-columns",
                "Add the file's other columns",
                Input::Flag,
                "Those that the table, or the types below, don't have.",
            ),
            Field::new(
                "columns",
                "Types",
                Input::Text,
                "Such as id:long not null,price:decimal(10,2). By default they are the table's, or follow from the values.",
            ),
            Field::new(
                "partition-by",
                "Partition a new table by",
                Input::Text,
                "Such as site. Iceberg also takes day(ts) and bucket(16,id).",
            ),
        ],
    },
    Section {
        title: "CSV",
        fields: &[
            Field::new(
                "encoding",
                "Encoding",
                Input::Text,
                "Such as windows-1252 or shift_jis. UTF-8 and UTF-16 need none.",
            ),
            Field::new(
                "separator",
                "Separator",
                Input::Verbatim,
                "comma, semicolon, tab, pipe or one character. By default, Sandur finds it.",
            ),
            Field::new(
                "header-line",
                "Line of the header",
                Input::Integer,
                "From 1. With 0 there is none, and the types under Columns name the fields in their order.",
            ),
            Field::new(
                "footer-rows",
                "Rows to leave out at the end",
                Input::Integer,
                "Such as a row of totals.",
            ),
            Field::new(
                "null-value",
                "Text that means null",
                Input::Verbatim,
                "Such as NA. An empty field always does.",
            ),
            Field::new(
                "decimal-mark",
                "Decimal mark",
                Input::Choice(&[
                    ("", "As the values show"),
                    ("point", "Point: 1,234.5"),
                    ("comma", "Comma: 1.234,5"),
                ]),
                "",
            ),
            Field::new(
                "date-order",
                "Order of dates",
                Input::Choice(&[
                    ("", "As the values show"),
                    ("dmy", "Day first: 31/01/2024"),
                    ("mdy", "Month first: 01/31/2024"),
                ]),
                "",
            ),
            Field::new("no-quotes", "Quotes are ordinary text", Input::Flag, ""),
        ],
    },
    Section {
        title: "Times",
        fields: &[
            Field::new(
                "time-zone",
                "Time zone",
                Input::Text,
                "Of times without an offset, such as Europe/Paris. By default, UTC.",
            ),
            Field::new(
                "time-unit",
                "Unit of times that are numbers",
                Input::Choice(&[
                    ("", "Take only evident milliseconds"),
                    ("s", "Seconds"),
                    ("ms", "Milliseconds"),
                    ("us", "Microseconds"),
                    ("ns", "Nanoseconds"),
                ]),
                "They count from 1970. Durations are stored in this unit too.",
            ),
            Field::new(
                "dst-offset",
                "A time that the clocks skipped or repeated",
                Input::Choice(&[
                    ("", "Refuses the file"),
                    ("before", "Has the offset from before the change"),
                    ("after", "Has the offset from after the change"),
                ]),
                "",
            ),
        ],
    },
    Section {
        title: "Values that don't fit",
        fields: &[
            Field::new(
                "on-bad-value",
                "A value that its column can't hold",
                Input::Choice(&[("", "Refuses the file"), ("null", "Becomes null")]),
                "",
            ),
            Field::new("round", "Round values with too many digits", Input::Flag, ""),
            Field::new(
                "blank-is-null",
                "Blank text is null",
                Input::Flag,
                "Except in string and binary columns.",
            ),
            Field::new("ignore-fields", "Leave out fields that match no column", Input::Flag, ""),
        ],
    },
];
