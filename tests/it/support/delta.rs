//! Delta tables for tests, made from the example lake.

use std::path::Path;

use serde_json::{Value, json};

use super::files_in;

/// Copies `examples/lake/customers` to `folder`.
pub fn copy_delta_table(folder: &Path) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/lake/customers");
    for (file, content) in files_in(&source) {
        let copy = folder.join(file.strip_prefix(&source).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(copy, content).unwrap();
    }
}

/// Adds a commit with these actions, and returns its version.
pub fn commit_to_delta(folder: &Path, actions: &[Value]) -> String {
    let log = folder.join("_delta_log");
    let version = (0..).find(|version| !log.join(format!("{version:020}.json")).exists()).unwrap();
    let info =
        json!({"commitInfo": {"timestamp": chrono::Utc::now().timestamp_millis(), "operation": "TEST"}});
    let lines: Vec<_> = std::iter::once(&info).chain(actions).map(Value::to_string).collect();
    std::fs::write(folder.join("draft"), lines.join("\n")).unwrap();
    std::fs::rename(folder.join("draft"), log.join(format!("{version:020}.json"))).unwrap();
    version.to_string()
}

/// A protocol action that demands these features of readers.
pub fn reader_features(features: &[&str]) -> Value {
    json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}})
}
