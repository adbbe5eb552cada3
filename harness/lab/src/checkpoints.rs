//! Reads all that a checkpoint holds.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow, bail};
use futures::future::join_all;
use queueproof_api::Kind;
use queueproof_host::wait;
use queueproof_model::{
    history::{Checkpoint, Event, HelmRelease},
    object::{Object, kueue_kinds},
};
use queueproof_recorder::redact;

use crate::{helm::PLATFORM, lab::Lab};

impl Lab {
    /// Declares that the cluster should now be whole and on `release`. The judge compares each
    /// checkpoint with the one before it.
    pub async fn checkpoint(&self, name: &str, release: &str) -> Result<()> {
        self.step(&format!("checkpoint {name}")).await?;
        let were_active = self.active.take();
        let is_whole = async || {
            let Checkpoint { objects, unreadable, .. } = self.read_objects(release).await?;
            if let Some((kind, error)) = unreadable.first_key_value() {
                bail!("{kind}: {error}");
            }
            let inactive =
                objects.iter().find(|it| were_active.contains(&it.id()) && !it.is("Active"));
            inactive.map_or(Ok(()), |it| Err(anyhow!("{} is not active", it.id())))
        };
        // A new manager needs a moment for its queues. If the bound passes, the judge is shown what
        // there is, and names what is wrong.
        let _ =
            wait::until("the queues to be readable and active", self.session.bound, is_whole).await;
        self.settle().await?;
        let helm = self.helm_releases().await?;
        let checkpoint =
            Checkpoint { name: name.into(), helm, ..self.read_objects(release).await? };
        let active = checkpoint.objects.iter().filter(|it| it.is("Active"));
        self.active.replace(active.map(|it| it.id()).collect());
        self.session.recorder.append(Event::Checkpoint(checkpoint)).await
    }

    async fn read_objects(&self, release: &str) -> Result<Checkpoint> {
        let api = &self.releases.row(release)?.api;
        let list = async |kind| {
            (kind, self.api.list(&Kind::kueue(api.stored_version(kind), kind), "").await)
        };
        let redact = |object| redact(&self.session.masker, object).map(Arc::new);
        let mut read = Checkpoint { release: release.into(), ..Checkpoint::default() };
        for (kind, listed) in join_all(kueue_kinds().map(list)).await {
            match listed {
                Ok(listed) => read.objects.extend(listed.into_iter().filter_map(redact)),
                Err(error) => drop(read.unreadable.insert(kind.to_owned(), format!("{error:#}"))),
            }
        }
        if !read.unreadable.is_empty() {
            // An API server that is down says nothing about the subject.
            self.api.get(&Kind::core("Namespace"), "", "default").await?;
        }
        Ok(read)
    }

    async fn helm_releases(&self) -> Result<BTreeMap<String, HelmRelease>> {
        let (helm, kueue) = (&self.releases.helm, self.releases.kueue.get());
        let mut releases = BTreeMap::new();
        let found = tokio::try_join!(helm.describe(PLATFORM), helm.describe(kueue))?;
        for (name, release) in [(PLATFORM.name, found.0), (kueue.name, found.1)] {
            let Some(mut release) = release else { continue };
            self.session.masker.values(&mut release.values);
            releases.insert(name.into(), release);
        }
        Ok(releases)
    }
}
