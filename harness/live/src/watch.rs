//! Records a cluster while others use it, or upgrade it, and judges the record.

use std::{path::Path, pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use queueproof_api::{Kind, health, manager, refusal};
use queueproof_host::{private, wait};
use queueproof_judge::{Check, Policy, Report, run_folder};
use queueproof_model::{
    config::{TOPOLOGY_GATE, manager_settings},
    history::{Checkpoint, Event},
    intended::Intended,
    manifest::{Bounds, FORMAT, HISTORY, Manifest, WATCHED},
    masking::Masker,
    object::kueue_kinds,
    release::{Origin, Program, Release, Subject, alias_of, split_image},
};
use queueproof_recorder::{Recorder, Source, redact, save_manifest};
use queueproof_store::{Store, Table};
use tokio::time::{MissedTickBehavior, interval};

use super::Live;

/// How often it looks for a manager of another release.
const LOOK: Duration = Duration::from_secs(3);

const NO_LEADER: &str = "No one manager led at the start, so no object is compared.";

struct Watch<'a> {
    live: &'a Live,
    table: Table,
    manifest: Manifest,
    masker: Masker,
    folder: &'a Path,
}

impl Live {
    /// Goes on until `stop` is ready, with a checkpoint at each end. That is first polled once all is
    /// being recorded, and its error is a failed step of the upgrade.
    pub async fn watch(
        &self,
        folder: &Path,
        (bounds, policy): (Bounds, Policy),
        mut intended: Vec<Intended>,
        stop: impl Future<Output = Result<()>>,
    ) -> Result<Report> {
        let (table, masker) = (Store::open()?.table, queueproof_recorder::new_masker()?);
        intended.iter_mut().for_each(|it| it.mask(&masker));
        let operators = table.releases.iter().filter(|it| it.program == Program::ApacheOperator);
        let published = |row: &Release| {
            let image = row.image.as_ref()?;
            Some(seen(row.clone(), &format!("{}:{}", image.repository, image.tag)))
        };
        let manifest = Manifest {
            scenario: "watch".into(),
            provider: WATCHED.into(),
            through_api: true,
            unscripted: true,
            intended,
            requires: vec![Check::ObjectsKept, Check::MeaningKept],
            subjects: operators.filter_map(published).collect(),
            format: FORMAT,
            bounds,
            policy,
            ..Manifest::default()
        };
        private::create_folder(folder)?;
        let mut watch = Watch { live: self, table, manifest, masker, folder };
        let first = watch.look().await?;
        let config = manager::config_map(&self.api).await?.as_ref().and_then(manager_settings);
        let has_gate_off = config.is_some_and(|it| it["featureGates"][TOPOLOGY_GATE] != true);
        let known = first.as_ref().filter(|it| has_gate_off && !it.is_unlisted());
        let dormant = known.and_then(|it| Intended::dormant_topology(&it.release));
        watch.manifest.intended.extend(dormant);
        watch.save()?;
        let source =
            Source { etcd: None, access: self.access.clone(), processes: Vec::new(), pods: None };
        let (manifest, masker) = (watch.manifest.clone(), watch.masker.clone());
        let recorder = Recorder::start(
            source,
            (&folder.join(HISTORY), std::time::Instant::now()),
            manifest,
            masker,
        )
        .await?;
        recorder.append(Event::Step("watch".into())).await?;
        match first {
            Some(subject) => watch.checkpoint(&recorder, "start", &subject).await?,
            None => watch.manifest.remarks.push(NO_LEADER.into()),
        }
        tracing::info!("recording; Ctrl-C ends it and judges");

        let (mut stop, mut looks) = (pin!(stop), interval(LOOK));
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let outcome = loop {
            tokio::select! {
                outcome = &mut stop => break outcome,
                // The recorder says so if the API server is away.
                _ = looks.tick() => drop(watch.look().await),
            }
        };
        if let Err(error) = outcome {
            let _ =
                recorder.append(Event::Setback { object: None, error: format!("{error:#}") }).await;
        }
        let [bound, stale_view] = [bounds.act_ms, bounds.stale_ms].map(Duration::from_millis);
        let ending = async {
            // It may be in the middle of a rollout, or of an election.
            let has_manager = !manager::pods(&self.api, "").await?.is_empty();
            let patience = if has_manager { bound } else { stale_view };
            let health = health::until_healthy(&self.api, patience).await?;
            let patience = if health.ready_managers.is_empty() { LOOK } else { bound };
            recorder.append(Event::Health(health)).await?;
            let leader = async || watch.look().await?.context("none leads and is ready");
            let last = wait::until("one manager", patience, leader).await?;
            watch.checkpoint(&recorder, "end", &last).await
        };
        // A recorder that has stopped has left a gap in the history, and the judge reports that.
        if let Err(error) = ending.await {
            let _ = recorder.append(Event::Aborted(format!("at the end, {error:#}"))).await;
        }
        let _ = recorder.append(Event::End).await;
        drop(recorder);
        watch.save()?;
        Ok(run_folder::check_scenario(folder, &Default::default())?)
    }
}

fn seen(release: Release, image: &str) -> Subject {
    Subject {
        wanted: release.name.clone(),
        origin: Origin::Seen,
        label: None,
        image: image.into(),
        aliases: vec![alias_of(image).into()],
        digests: Default::default(),
        release,
    }
}

/// A manager whose tag is no version has only the deviations that every release has.
fn subject_of(table: &Table, image: &str) -> Subject {
    let tag = split_image(image).1.unwrap_or("unknown");
    let (release, label) = match table.kueue(tag) {
        Ok(release) => {
            let label = release.assumed.as_ref().map(|_| "it is newer than the release table");
            (release, label)
        }
        Err(_) => {
            let assumed = format!(
                "The tag {tag:?} names no release of Kueue, so only the deviations that every release has are known."
            );
            let any = Release { name: tag.into(), assumed: Some(assumed), ..table.any_kueue() };
            (any, Some("that names no release"))
        }
    };
    Subject { label: label.map(Into::into), ..seen(release, image) }
}

impl Watch<'_> {
    fn save(&self) -> Result<()> {
        save_manifest(&self.manifest, self.folder)
    }

    /// Learns the release of each manager, and returns that of the one which leads and is ready.
    async fn look(&mut self) -> Result<Option<Subject>> {
        for pod in manager::pods(&self.live.api, "").await? {
            if !self.manifest.subjects.iter().any(|it| it.runs_in(&pod)) {
                let subject = subject_of(&self.table, manager::image_of(&pod));
                self.manifest.subjects.push(subject);
                self.save()?;
            }
        }
        let leader = manager::leader(&self.live.api).await?;
        Ok(leader
            .and_then(|pod| self.manifest.subjects.iter().find(|it| it.runs_in(&pod)).cloned()))
    }

    async fn checkpoint(&self, recorder: &Recorder, name: &str, subject: &Subject) -> Result<()> {
        let api = &self.live.api;
        let mut checkpoint =
            Checkpoint { name: name.into(), release: subject.wanted.clone(), ..Default::default() };
        for kind in kueue_kinds() {
            match api.list_stored(kind).await {
                Ok(listed) => checkpoint.objects.extend(
                    listed.into_iter().filter_map(|it| Some(redact(&self.masker, it)?.into())),
                ),
                Err(error) => {
                    // Neither says anything about Kueue.
                    ensure!(refusal(&error).is_none(), "cannot list kind {kind}: {error:#}");
                    api.get(&Kind::core("Namespace"), "", "default").await?;
                    checkpoint.unreadable.insert(kind.into(), format!("{error:#}"));
                }
            }
        }
        tracing::info!("checkpoint {name}: {} objects, on {subject}", checkpoint.objects.len());
        recorder.append(Event::Checkpoint(checkpoint)).await
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("mirror:5000/k8s/kueue:v0.18.1@sha256:00", "Kueue 0.18.1 (by its image's tag)")]
    #[case("kueue:v0.14.2", "Kueue 0.14.2 (by its image's tag)")]
    #[case("kueue:v0.20.0-pre", "Kueue 0.20-pre (by its image's tag)")]
    #[case(
        "kueue:v0.21.0",
        "Kueue 0.21.0 (by its image's tag; it is newer than the release table)"
    )]
    #[case("kueue:main", "Kueue main (by its image's tag; that names no release)")]
    fn a_manager_is_known_by_its_tag(#[case] image: &str, #[case] words: &str) {
        assert_eq!(subject_of(&Table::built_in().unwrap(), image).to_string(), words);
    }

    #[test]
    fn no_release_is_excused_by_the_row_of_another() {
        let table = Table::built_in().unwrap();
        let excuses =
            |tag| subject_of(&table, tag).release.deviates_by("deactivated-work-requeued");
        let images = ["kueue:v0.12.2", "kueue:v0.14.2", "kueue:main"];
        assert_eq!(images.map(excuses), [true, false, false]);
    }
}
