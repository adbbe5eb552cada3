//! Any bytes are refused with a line, or are objects that equal themselves.

#![no_main]

use queueproof_dump as dump;
use queueproof_judge::{Policy, comparison::compare};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match dump::parse(vec![("input".into(), bytes.into())]) {
        Ok(objects) => {
            let objects = Vec::from_iter(objects.iter().map(Into::into));
            let report = compare(&objects, &objects, Vec::new(), &Policy::default());
            assert!(report.findings.iter().all(|it| it.field.is_none()), "{:?}", report.findings);
        }
        Err(error) => assert!(error.to_string().starts_with("input:")),
    }
});
