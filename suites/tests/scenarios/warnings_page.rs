//! docs/warnings.md.

use queueproof_plan::{Rule, rules};

use crate::assert_page_is_current;

const OPENING: &str = "# Warnings

<!-- Made by `QUEUEPROOF_WRITE_DOCS=1 cargo test _page` from the plan's rules. -->

These are the warnings that a [plan](plan.md#warnings) can give. Below each are the upgrade notes that it answers, with the
releases that first have them. `queueproof explain NAME` prints any entry of this page.
";

#[test]
fn the_warnings_page_is_current() {
    let mut page = OPENING.to_owned();
    for Rule { id, harm, handling, notes, .. } in rules() {
        page += &format!("\n## {id}\n\n{harm}\n\n**What the upgrade does.** {handling}\n");
        page += if notes.is_empty() { "" } else { "\n" };
        page.extend(notes.iter().map(|it| format!("- {}: {}\n", it.since.join(", "), it.says)));
    }
    assert_page_is_current("warnings.md", &page);
}
