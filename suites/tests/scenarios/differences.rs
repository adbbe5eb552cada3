//! The listed differences between releases, and docs/differences.md.

use std::fs;

use futures::future::join;
use queueproof_judge::{behaviour::compare, run_folder::check_noting_behaviour};
use queueproof_lab::Settings;
use queueproof_store::{KnownDifference, Table};

use crate::{assert_page_is_current, baseline::file};

const OPENING: &str = "# Differences

<!-- Made by `QUEUEPROOF_WRITE_DOCS=1 cargo test _page` from fixtures/differences.yaml. -->

These are the things that one release of Kueue is known to do differently from an earlier one. A [plan](plan.md#warnings) names those that
your cluster can meet. The list is not complete: to ask about your own queues and releases, use
[`rehearse`](your-own-upgrade.md#what-will-behave-differently) or [`explore --against`](explore.md#comparing-two-releases).

Each has a [scenario file](scenario-files.md), which shows it on the two releases in its row:

```sh
queueproof explore --replay fixtures/findings/pod-level-limits.yaml --release 0.18.1 --against 0.19.2
```

The versions that have the new behaviour are read from Kueue's changelog. Where that does not mention it, they are read from its source.
";

#[test]
fn the_differences_page_is_current() {
    let mut page = OPENING.to_owned();
    for (heading, is_mentioned) in
        [("Not in Kueue's changelog", false), ("In Kueue's changelog", true)]
    {
        let all =
            KnownDifference::all().into_iter().filter(|it| it.changelog.is_some() == is_mentioned);
        let row = |KnownDifference {
                       name,
                       about,
                       file,
                       seen: [older, newer],
                       changed,
                       changelog,
                       ..
                   }| {
            let changed = Vec::from_iter(changed.iter().map(ToString::to_string)).join(", ");
            let about = changelog.map_or(about.clone(), |it| format!("{about} See #{it}."));
            format!(
                "| [`{name}`](../fixtures/{file}.yaml) | {about} | {older}, {newer} | {changed} |\n"
            )
        };
        let rows = String::from_iter(all.map(row));
        if !rows.is_empty() {
            let columns = "| Name | What the later release does | Releases | Versions that do so |";
            page += &format!("\n## {heading}\n\n{columns}\n|---|---|---|---|\n{rows}");
        }
    }
    assert_page_is_current("differences.md", &page);
}

#[test]
fn each_has_its_file_and_lies_between_its_two_releases() {
    let table = Table::built_in().unwrap();
    for difference in KnownDifference::all() {
        let [older, newer] = difference.seen.clone().map(|it| table.kueue(&it).unwrap().version);
        assert!(difference.lies_between(&older, &newer), "{}", difference.name);
        assert!(file(&difference.file).history().acts().next().is_some());
    }
}

#[tokio::test]
#[ignore = "needs Kueue, and takes long"]
async fn each_shows_on_real_kueue() {
    for KnownDifference { name, file: path, seen: [older, newer], .. } in KnownDifference::all() {
        let mut file = file(&path);
        file.replay_on([Some(older.clone()), Some(newer.clone()), None]).unwrap();
        let play = async |release: &str| {
            let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
                .join(format!("differences/{name}-{release}"));
            let _ = fs::remove_dir_all(&folder);
            file.scenario(&name, release).run(&Settings::default(), &folder).await.unwrap();
            check_noting_behaviour(&folder).unwrap().remove(0).behaviour.unwrap()
        };
        let (older, newer) = join(play(&older), play(&newer)).await;
        assert!(!compare([&older, &newer]).differences.is_empty(), "{name}");
    }
}
