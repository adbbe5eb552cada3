//! `docs/checks.md`, from the text that `explain` prints.

use queueproof_judge::{Check, explain};

use crate::assert_page_is_current;

const OPENING: &str = "# Checks

<!-- Made by `QUEUEPROOF_WRITE_DOCS=1 cargo test _page` from the checks and their causes. -->

Every check runs on every history. Each finding has a cause: a code that never changes, with fields that
`report.json` holds and that a [known deviation](subjects.md#known-deviations) can match.
`queueproof explain NAME` prints any entry of this page. [How a history is judged](judging.md) defines the
bounds, the conversions and the verdict.
";

#[test]
fn the_checks_page_is_current() {
    let mut page = OPENING.to_owned();
    for family in Check::ALL.chunk_by(|left, right| left.family() == right.family()) {
        page += &format!("\n## {:?}\n", family[0].family());
        for &check in family {
            let explain::Explanation { holds_when, what_to_do, causes } = explain::check(check);
            page += &format!("\n### {check}\n\n{holds_when}\n\n**What to do.** {what_to_do}\n\n");
            page += "| Cause | Meaning | Fields |\n|---|---|---|\n";
            for cause in causes {
                let fields =
                    Vec::from_iter(cause.fields().iter().map(|it| format!("`{it}`"))).join(", ");
                page += &format!("| `{cause}` | {} | {fields} |\n", cause.meaning());
            }
        }
    }
    assert_page_is_current("checks.md", &page);
}
