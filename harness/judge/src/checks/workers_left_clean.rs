//! Does a MultiKueue manager clear away what it has made on its workers, and nothing else?

use std::collections::BTreeMap;

use queueproof_model::jobs::Hold;

use super::checker::*;
use crate::{
    state::fleet::Remote,
    view::{Id, Meta, Name},
};

pub(super) const ABOUT: About = About::of_fleet(
    "A worker keeps no Workload, job or pod of a job that has ended, been evicted or been deleted on \
        its MultiKueue manager, or that runs on another worker. The manager has its `gcInterval` and \
        the bound to clear them away. It deletes no job that it has not made.",
    "What is left runs on without the manager's quota, and holds the worker's. Delete it on the worker. \
        This is a fault of Kueue's.",
);

#[derive(Default)]
pub(super) struct WorkersLeftClean {
    /// By job and worker: those that are to go, with the release that led when their copy was last there.
    unwanted: BTreeMap<(Id, usize), Option<String>>,
    /// By job and worker, the UID of one that is not the manager's and has work to do.
    foreign: BTreeMap<(Id, usize), Name>,
}

impl Checker for WorkersLeftClean {
    fn across(&mut self, job: &Dispatched, duties: &mut Vec<Duty>, out: &mut Findings) {
        let newest = job.copies().max_by_key(|it| it.1.began_ms()).map(|it| it.0);
        for (place, remote) in job.remotes.iter().enumerate() {
            let key = (job.id.clone(), place);
            self.follow_foreign(key.clone(), remote, out);
            let is_wanted = job.holder().is_some() && newest.is_none_or(|it| it == place);
            let Some(left) = left_on(remote, is_wanted) else {
                self.unwanted.remove(&key);
                continue;
            };
            let release = job.release().map(String::from);
            let remover = self.unwanted.entry(key).or_insert_with(|| {
                out.exercise(Check::WorkersLeftClean);
                release.clone()
            });
            if remote.job.is_some() || left.kind() != "Pod" {
                *remover = release;
            } else if *remover != release {
                // No manager can find the pods that an earlier release has cut loose from their job.
                continue;
            }
            let (link, gc_ms) =
                (remote.worker.link, job.manager.config().multi_kueue.gc_interval_ms());
            let (kind, name) = (left.kind().into(), left.name().into());
            let duty = Duty::new(job.id, Cause::LeftOnWorker { worker: remote.name(), kind, name });
            duties.extend((!link.is_down).then(|| duty.after(gc_ms + link.backoff_ms(job.ms))));
        }
    }
}

impl WorkersLeftClean {
    fn follow_foreign(&mut self, key: (Id, usize), remote: &Remote, out: &mut Findings) {
        // The worker's own Kueue evicts a pod by deleting it, and a job that has an owner goes with that.
        let job =
            remote.foreign.filter(|it| it.row().hold != Hold::Gate && it.controller().is_none());
        let job = job.filter(|it| !it.is_terminating());
        if self.foreign.remove(&key).is_some_and(|uid| job.is_none_or(|it| it.uid != uid))
            && !remote.worker.now.intents.deletes(&key.0, None)
        {
            out.violation(&key.0, Cause::ForeignJobDeleted { worker: remote.name() });
        }
        self.foreign.extend(job.filter(|it| !it.has_ended()).map(|it| (key, it.uid.clone())));
    }
}

/// A worker that is to run the job may keep all but the pods of an earlier copy.
fn left_on<'a>(remote: &Remote<'a>, is_wanted: bool) -> Option<&'a Meta> {
    let cluster = remote.worker.now.cluster;
    let is_current = |uid: &Name| is_wanted && remote.job.is_some_and(|it| it.uid == *uid);
    let mut pods =
        remote.runs.iter().filter(|it| !is_current(it)).flat_map(|it| cluster.pods_of(it));
    // A pod that has been told to stop may take its whole grace period.
    let job = remote.live_job().map(|it| &it.meta);
    let copies = job.or(remote.workloads.iter().find(|it| !it.is_terminating()).map(|it| &it.meta));
    copies.filter(|_| !is_wanted).or_else(|| Some(&pods.find(|it| !it.is_terminating())?.meta))
}
