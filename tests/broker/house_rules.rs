//! The rules of `docs/architecture.md` that the compiler does not enforce.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may import only from the rows above its own.
const ROWS: &[&[&str]] = &[
    &["types"],
    &["sasl", "tls"],
    &["config", "record", "io"],
    &["wire", "log", "metadata", "net", "peer"],
    &["security"],
    &["partition", "coordinator"],
    &["balance", "controller"],
    &["client", "shard"],
    &["quorum", "replication", "courier"],
    &["cluster"],
    &["api"],
    &["monitor"],
    &["server"],
];
const PURE: &[&str] =
    &["balance", "record", "metadata", "partition", "coordinator", "controller", "security"];

/// Each module's name and the code of each of its files, without comments or tests.
fn sources() -> Vec<(String, PathBuf, String)> {
    fn walk(folder: &Path, files: &mut Vec<PathBuf>) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match path.file_stem().unwrap().to_str().unwrap() {
                "tests" | "simulation" => {}
                _ if path.is_dir() => walk(&path, files),
                _ => files.push(path),
            }
        }
    }
    let (root, mut files) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    walk(&root, &mut files);
    let describe = |path: PathBuf| {
        let module =
            path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().to_owned();
        let text = fs::read_to_string(&path).unwrap();
        let code: Vec<&str> =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        (module, path, code.join("\n"))
    };
    let sources: Vec<_> =
        files.into_iter().filter(|path| path.parent() != Some(&root)).map(describe).collect();
    assert!(sources.len() > 50);
    sources
}

#[test]
fn a_module_imports_only_from_the_rows_above_it() {
    let row = |module: &str| ROWS.iter().position(|row| row.contains(&module));
    for (module, path, code) in sources() {
        let own = row(&module).unwrap_or_else(|| panic!("{module} has no row"));
        for rest in code.split("crate::").skip(1) {
            let used = rest.split(|c: char| !c.is_ascii_lowercase()).next().unwrap();
            assert!(
                used == module || row(used).is_some_and(|row| row < own),
                "{path:?} uses {used:?}"
            );
        }
    }
}

#[test]
fn risky_libraries_and_unsafe_stay_in_their_modules() {
    let confined =
        [("io_uring::", "io"), ("unsafe_code", "io"), ("openraft", "quorum"), ("redb", "quorum")];
    for (module, path, code) in sources() {
        for (word, home) in confined {
            assert!(module == home || !code.contains(word), "{path:?} names {word}");
        }
        // There it implements `kafka-protocol`'s traits, which name that error type.
        let is_codec = path.ends_with("wire/own/mod.rs");
        assert!(is_codec || !code.contains("anyhow"), "{path:?} has untyped errors");
    }
}

#[test]
fn pure_modules_have_no_io_clock_or_randomness() {
    let impure = [
        "async ",
        "std::fs",
        "std::net",
        "tokio",
        "Instant",
        "SystemTime",
        "fastrand",
        "::random()",
    ];
    for (_, path, code) in sources().iter().filter(|(module, ..)| PURE.contains(&module.as_str())) {
        let code = code.replace("fastrand::Rng::with_seed", "");
        impure.iter().for_each(|word| assert!(!code.contains(word), "{path:?} uses {word}"));
    }
}
