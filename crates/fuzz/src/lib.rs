//! Fuzz targets, which `docs/fuzzing.md` describes. Each takes any bytes, and panics if it finds a fault.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports a fault")]

mod additions;
mod delta_log;
mod event_ids;
mod listings;
mod locations;
mod manifests;
mod metadata;
mod patches;
mod repairs;
mod statistics;
mod vectors;

use sandur_core::error::Result;
use sandur_core::fuzz::blamed_on_input;

type Target = fn(&[u8]) -> Result<()>;

const TARGETS: [(&str, Target); 15] = [
    ("additions", additions::run),
    ("delta-log", delta_log::run),
    ("event-ids", event_ids::run),
    ("expressions", sandur_iceberg::expression::fuzz::run),
    ("footers", sandur_delta::fuzz::read_footer),
    ("listings", listings::run),
    ("locations", locations::run),
    ("manifests", manifests::run),
    ("metadata", metadata::run),
    ("patches", patches::run),
    ("repairs", repairs::run),
    ("rows", sandur_operations::ingest::rows::fuzz::run),
    ("statistics", statistics::run),
    ("typed-names", sandur_server::fuzz::typed_names),
    ("vectors", vectors::run),
];

/// Gives the message with which the input was refused, if it was.
pub fn run(target: &str, input: &[u8]) -> Option<String> {
    let (_, run) = TARGETS.iter().find(|(name, _)| *name == target).unwrap();
    run(input).map_err(|error| blamed_on_input(error).to_string()).err()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use sandur_parquet::surviving;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_kept_input_is_accepted_or_refused_as_its_folder_says() {
        let (inputs, mut wrong) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/inputs"), Vec::new());
        assert_eq!(inputs.read_dir().unwrap().count(), TARGETS.len());
        for (target, _) in TARGETS {
            for (folder, is_refused) in [("accepted", false), ("refused", true)] {
                for file in inputs.join(target).join(folder).read_dir().unwrap() {
                    let path = file.unwrap().path();
                    match surviving(|| run(target, &std::fs::read(&path).unwrap())) {
                        Ok(refusal) if refusal.is_some() == is_refused => {}
                        Ok(refusal) => wrong.push(format!("{}: {refusal:?}", path.display())),
                        Err(_) => wrong.push(format!("{}: panicked", path.display())),
                    }
                }
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn inputs_too_large_to_keep_are_refused_by_cause() {
        let column = |name: String, of_type| json!({"name": name, "type": of_type, "nullable": true});
        let of = |fields: Vec<Value>| json!({"type": "struct", "fields": fields});
        let children = of((0..700).map(|it| column(it.to_string(), json!("long"))).collect());
        let schema = of(vec![column("x".repeat(100_000), children)]).to_string();
        let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
        for (target, input, cause) in [
            (
                "delta-log",
                format!("{protocol}\n{}", json!({"metaData": {"schemaString": schema}})),
                "full names",
            ),
            ("delta-log", "\"protocol\"".repeat(200_000), "0.json is damaged"),
            ("metadata", "[[[[]]]],".repeat(300_000), "too many arrays"),
        ] {
            let refusal = run(target, input.as_bytes()).unwrap();
            assert!(refusal.contains(cause), "{refusal:.200}");
        }
    }
}
