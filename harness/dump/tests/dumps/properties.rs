//! The loader on damaged and on arbitrary files.

use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};
use queueproof_judge::Verdict;
use queueproof_model::yaml;
use serde_json::json;

use crate::{CLEAN, clean, diff, read};

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_equals_itself_or_is_refused_with_a_line(
        edits in prop::collection::vec((any::<Index>(), 0..8usize, "[-\n :#&*!|>'\"{}\\[\\],a0é]{0,3}"), 1..4),
    ) {
        let mut file = Vec::from(CLEAN);
        for (at, length, text) in edits {
            let at = at.index(file.len());
            file.splice(at..file.len().min(at + length), text.bytes());
        }
        match read(file.clone()) {
            Ok(objects) => prop_assert_eq!(diff(objects.clone(), objects).findings, []),
            Err(error) => {
                let line: usize = error.split(':').nth(1).unwrap().parse().unwrap();
                prop_assert!((1..=1 + file.split(|it| *it == b'\n').count()).contains(&line), "{error}");
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_short_never_equals_the_whole(length in 0..CLEAN.len() - 1) {
        if let Ok(objects) = read(&CLEAN[..length]) {
            prop_assert_eq!(diff(clean(), objects).outcome, Verdict::Fail);
        }
    }

    #[test]
    fn any_text_survives_both_formats(text in "\\PC*|[ \n\t:#'\"yesno0-9.-]{0,8}") {
        let mut objects = clean();
        objects[0]["metadata"]["annotations"] = json!({"note": text});
        prop_assert_eq!(&read(json!(objects).to_string()).unwrap(), &objects);
        prop_assert_eq!(&read(yaml::print(&objects).unwrap()).unwrap(), &objects);
    }
}
