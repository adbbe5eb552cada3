//! The built-in scenarios that are files. To add one, put it in either folder.

use include_dir::{Dir, include_dir};
use queueproof_lab::{Scenario, ScenarioFile};
use queueproof_model::yaml;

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
