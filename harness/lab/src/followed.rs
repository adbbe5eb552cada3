//! Runs the checks across a MultiKueue fleet while it is recorded, to know what its controllers still owe.

use anyhow::Result;
use futures::future::try_join_all;
use itertools::Itertools;
use queueproof_judge::fleet::Fleet;
use queueproof_model::history::Record;
use queueproof_recorder::Following;
use tokio::sync::Mutex;

use crate::session::Session;

/// The checks across a fleet, as they see it while it runs. Each cluster's recorder has its own judge.
pub(crate) struct Followed(Mutex<(Fleet, Vec<Following>)>);

impl Followed {
    /// The manager's session comes first, here and later.
    pub(crate) async fn start(sessions: &[&Session]) -> Result<Self> {
        let mut all = try_join_all(sessions.iter().map(|it| it.recorder.follow(true))).await?;
        let mut manifests = all.iter().map(|it| it.manifest.clone());
        let mut fleet = Fleet::new(manifests.next().unwrap_or_default(), manifests.collect());
        let earlier = all.iter_mut().map(|it| std::mem::take(&mut it.earlier));
        observe(&mut fleet, earlier);
        Ok(Self((fleet, all).into()))
    }

    pub(crate) async fn undecided(&self, sessions: &[&Session]) -> Result<Vec<String>> {
        let (fleet, all) = &mut *self.0.lock().await;
        let times = try_join_all(sessions.iter().map(|it| it.recorder.catch_up())).await?;
        let new =
            all.iter_mut().map(|it| std::iter::from_fn(|| it.records.try_recv().ok()).collect());
        observe(fleet, new);
        Ok(fleet.undecided(times.into_iter().min().unwrap_or(0)))
    }
}

fn observe(fleet: &mut Fleet, each: impl Iterator<Item = Vec<Record>>) {
    let each = each.enumerate().map(|(cluster, all)| all.into_iter().map(move |it| (cluster, it)));
    for (cluster, record) in
        each.kmerge_by(|left, right| (left.1.ms, left.0) < (right.1.ms, right.0))
    {
        fleet.observe(cluster, record);
    }
}
