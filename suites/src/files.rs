//! The built-in scenarios that are files. To add one, put it in either folder.

use include_dir::{Dir, include_dir};
use queueproof_explore::sort_of;
use queueproof_judge::{Expectation, Finding};
use queueproof_lab::{Scenario, ScenarioFile};
use queueproof_model::yaml;
use serde_json::json;

static WRITTEN: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/scenarios");
/// The faults of Kueue that `explore` has found.
static FINDINGS: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/findings");

/// Each file of a folder, with its name.
fn read(folder: &'static Dir) -> impl Iterator<Item = (String, ScenarioFile)> {
    folder.files().map(|file| {
        let name = file.path().with_extension("").display().to_string();
        let document = yaml::parse(&String::from_utf8_lossy(file.contents()));
        let read = document.map_err(Into::into).and_then(ScenarioFile::read);
        let file = read.unwrap_or_else(|error| panic!("the built-in scenario {name}: {error}"));
        (name, file)
    })
}

/// The scenarios of both folders.
pub fn from_files() -> impl Iterator<Item = Scenario> {
    let found = read(&FINDINGS).flat_map(|(name, file)| {
        // A file that is also a known bug has that bug's `name`, and answers to both.
        file.scenarios(&format!("found-{name}")).into_iter().map(move |scenario| {
            let alias = format!("found-{name}-{}", scenario.releases()[0]);
            // Generated jobs ask for GPUs, and for more CPU than real nodes have.
            let needs_room = file.name.is_none();
            if needs_room { scenario.needs_simulated_nodes() } else { scenario.alias(alias) }
        })
    });
    read(&WRITTEN).flat_map(|(name, file)| file.scenarios(&name)).chain(found)
}

/// The names of the findings whose cause is the same but for its names and amounts. Another fault
/// may have that cause too.
pub fn found_like(finding: &Finding) -> Vec<String> {
    let sort = sort_of(&finding.cause);
    let is_like = |expected: &Expectation| {
        let cause = json!(expected.cause);
        sort.iter().all(|(field, value)| cause.get(field).is_none_or(|wanted| wanted == value))
    };
    let shows = |file: &ScenarioFile| file.expects.iter().chain(&file.allows).any(is_like);
    read(&FINDINGS).filter_map(|(name, file)| shows(&file).then_some(name)).collect()
}

#[cfg(test)]
mod tests {
    use queueproof_model::cause::Cause;

    use super::*;

    #[test]
    fn a_finding_is_like_only_those_with_its_cause() {
        let like = |cause: Cause| {
            found_like(&Finding::new(cause.code().check(), "ClusterQueue/a".into(), cause))
        };
        assert_eq!(like(Cause::ActiveThoughDeleted), ["deleted-cluster-queue"]);
        assert!(like(Cause::ActiveThoughStopped).is_empty());
    }
}
