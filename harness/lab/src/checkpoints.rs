//! Reads all that a checkpoint holds.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{Result, anyhow, bail};
use futures::future::join_all;
use queueproof_api::Kind;
use queueproof_host::wait;
use queueproof_model::{
    history::{Checkpoint, Event, HelmRelease},
    object::{Object, ObjectId, kueue_kinds},
};
use queueproof_recorder::redact;

use crate::{helm::PLATFORM, releases::Releases, session::Session};

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// The objects that were active at the last one.
    active: RefCell<BTreeSet<ObjectId>>,
}

impl Checkpoints {
    pub(crate) async fn take(
        &self,
        session: &Session,
        releases: &Releases,
        name: &str,
        release: &str,
    ) -> Result<()> {
        session.step(&format!("checkpoint {name}")).await?;
        let were_active = self.active.take();
        // A new manager needs a moment for its queues. If the bound passes, the judge is shown what
        // there is, and names what is wrong.
        let _ = wait::until("the queues to be readable and active", session.bound, async || {
            let checkpoint = read_objects(session, releases, name, release).await?;
            if let Some((kind, error)) = checkpoint.unreadable.first_key_value() {
                bail!("{kind}: {error}");
            }
            let inactive = checkpoint
                .objects
                .iter()
                .find(|it| were_active.contains(&it.id()) && !it.is("Active"));
            inactive.map_or(Ok(()), |it| Err(anyhow!("{} is not active", it.id())))
        })
        .await;
        session.settle().await?;
        let helm = helm_releases(session, releases).await?;
        let checkpoint =
            Checkpoint { helm, ..read_objects(session, releases, name, release).await? };
        self.active.replace(
            checkpoint.objects.iter().filter(|it| it.is("Active")).map(|it| it.id()).collect(),
        );
        session.recorder.append(Event::Checkpoint(checkpoint)).await
    }
}

async fn read_objects(
    session: &Session,
    releases: &Releases,
    name: &str,
    release: &str,
) -> Result<Checkpoint> {
    let api = &releases.build(release)?.subject.release.api;
    let list = async |kind| {
        (kind, session.api.list(&Kind::kueue(api.stored_version(kind), kind), "").await)
    };
    let (mut objects, mut unreadable) = (Vec::new(), BTreeMap::new());
    for (kind, listed) in join_all(kueue_kinds().map(list)).await {
        match listed {
            Ok(listed) => {
                objects.extend(listed.into_iter().filter_map(|it| redact(&session.masker, it)))
            }
            Err(error) => drop(unreadable.insert(kind.to_owned(), format!("{error:#}"))),
        }
    }
    if !unreadable.is_empty() {
        // An API server that is down says nothing about the subject.
        session.api.get(&Kind::core("Namespace"), "", "default").await?;
    }
    let objects = objects.into_iter().map(Into::into).collect();
    Ok(Checkpoint {
        name: name.into(),
        release: release.into(),
        objects,
        unreadable,
        helm: BTreeMap::new(),
    })
}

async fn helm_releases(
    session: &Session,
    Releases { helm, kueue, .. }: &Releases,
) -> Result<BTreeMap<String, HelmRelease>> {
    let mut releases = BTreeMap::new();
    let found = tokio::try_join!(helm.describe(PLATFORM), helm.describe(kueue.get()))?;
    for (name, release) in [(PLATFORM.name, found.0), (kueue.get().name, found.1)] {
        let Some(mut release) = release else { continue };
        session.masker.values(&mut release.values);
        releases.insert(name.into(), release);
    }
    Ok(releases)
}
