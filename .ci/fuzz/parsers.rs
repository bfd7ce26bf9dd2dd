//! Fuzzes the parser that `$PARSER` names, having put its seeds in `$CORPUS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use ringroad::fuzz::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("PARSER").unwrap_or_default();
    PARSERS.iter().find(|it| it.name == name).expect("$PARSER names one in src/fuzz.rs")
});

libfuzzer_sys::fuzz_target!(
    init: if let Ok(corpus) = env::var("CORPUS") {
        for (number, seed) in (PARSER.seeds)().iter().enumerate() {
            fs::write(format!("{corpus}/seed-{number}"), seed).expect("$CORPUS takes files");
        }
    },
    |bytes: &[u8]| {
        (PARSER.run)(bytes);
    }
);
