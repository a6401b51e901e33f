//! Holds the code to the layers in `docs/architecture.md`.

use std::path::Path;

use crate::support::files_in;

/// A module may use only those in later rows, and those listed for it in `SIDEWAYS`.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["http"],
    &["import", "ingest", "upkeep", "inspect"],
    &["catalog"],
    &["access", "jobs", "remote"],
    &["translate"],
    &["rows"],
    &["iceberg", "delta"],
    &["state"],
    &["storage"],
    &["clock", "cpu", "memory", "metrics", "names", "secret"],
    &["decimal", "guard", "int96"],
    &["error"],
];
const SIDEWAYS: &[(&str, &str)] = &[("jobs", "access")];

/// Each source file that isn't a test, as its top module, its path and its text up to its own tests.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let source = |(path, content): (std::path::PathBuf, Vec<u8>)| {
        let path = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        let module = path.split(['/', '.']).next().unwrap().to_owned();
        let text = String::from_utf8(content).unwrap();
        (module, path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())
    };
    let is_code = |path: &str| {
        path.ends_with(".rs")
            && !["tests", "testing", "fixtures", "fuzz", "lib.rs", "main.rs"]
                .iter()
                .any(|it| path.contains(it))
    };
    files_in(&root).into_iter().map(source).filter(|(_, path, _)| is_code(path)).collect()
}

fn layer(module: &str) -> usize {
    LAYERS
        .iter()
        .position(|layer| layer.contains(&module))
        .unwrap_or_else(|| panic!("`{module}` is in no layer"))
}

#[test]
fn imports_point_down() {
    for (module, path, text) in sources() {
        for after in text.split("crate::").skip(1) {
            let groups =
                after.strip_prefix('{').map(|group| group.split('}').next().unwrap().split(',').collect());
            for import in groups.unwrap_or(vec![after]) {
                let used: String =
                    import.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
                let allowed =
                    used == module || layer(&used) > layer(&module) || SIDEWAYS.contains(&(&module, &used));
                assert!(allowed, "{path} uses `{used}`");
            }
        }
    }
}

#[test]
fn big_libraries_are_named_only_by_the_module_that_owns_them() {
    for (module, path, text) in sources() {
        for (library, owner) in [("sqlx::", "state"), ("delta_kernel", "delta"), ("apache_avro", "iceberg")] {
            assert!(module == owner || !text.contains(library), "{path} names {library}");
        }
    }
}

#[test]
fn translation_touches_no_network_database_or_clock() {
    for (_, path, text) in sources().iter().filter(|(module, ..)| module == "translate") {
        for effect in [".await", "crate::state", "crate::clock::now", "::now()", "std::fs"] {
            assert!(!text.contains(effect), "{path} has `{effect}`");
        }
    }
}
