//! Property tests run the same cases every time. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose
//! others.

use proptest::test_runner::{Config, RngSeed};

pub fn cases(cases: u32) -> Config {
    let fixed = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    proptest::test_runner::contextualize_config(fixed)
}
