//! The one stream of what happens. The checks, the timeline and the cache of duties all read it.

use std::sync::Arc;

use queueproof_model::{
    history::{Checkpoint, Event},
    release::Subject,
};
use serde_json::Value;

use super::{cluster::Cluster, dump_pair::DumpPair};
use crate::view::{ConditionType::*, Id, Job, Kind, Name, Object, Pod, Workload};

macro_rules! changes {
    ($($(#[$doc:meta])* $name:ident $(($($part:ty),+))?,)+) => {
        /// One write may amount to several changes, which come in the order of this list.
        #[derive(Clone, Copy)]
        pub(crate) enum Change<'a> { $($(#[$doc])* $name $(($($part),+))?),+ }

        /// A kind of [`Change`], to which a check may subscribe.
        #[derive(Clone, Copy, PartialEq)]
        pub(crate) enum Topic { $($name),+ }

        impl Change<'_> {
            pub(crate) fn topic(&self) -> Topic {
                match self { $(Self::$name { .. } => Topic::$name),+ }
            }
        }
    };
}

changes! {
    /// An object was there before recording began.
    Found(&'a Object),
    /// Any object was written or deleted.
    Written(Write<'a, Object>),
    /// The spec of a ClusterQueue, a Cohort, a LocalQueue or a ResourceFlavor came, changed or went.
    QueueEdited(Write<'a, Object>),
    JobWritten(Write<'a, Job>),
    PodWritten(Write<'a, Pod>),
    /// A pod was made with no admission gate, or has lost that gate. It comes with what it was.
    PodStarted(&'a Pod, Option<&'a Pod>),
    WorkloadWritten(Write<'a, Workload>),
    /// A Workload was marked as evicted. It comes with what it was.
    Evicted(&'a Workload, Option<&'a Workload>),
    /// A Workload has freed its quota. It comes as it last held it, and with what is left of it.
    Released(&'a Workload, Option<&'a Workload>),
    /// A Workload has got quota. It comes with what it was.
    Reserved(&'a Workload, Option<&'a Workload>),
    /// A Workload has quota under a new or changed admission. It comes with what it was, if it had
    /// quota in the same ClusterQueue.
    Assigned(&'a Workload, Option<&'a Workload>),
    Admitted(&'a Workload),
    /// Another manager has taken the lease.
    NewLeader,
    /// The object with this UID went long ago, and nothing that belonged to it is left.
    Forgotten(&'a Name),
    /// A line of the history that is no write.
    Event(&'a Event),
    /// One of Kueue's objects at two checkpoints, or in two dumps.
    Compared(Compared<'a>),
    /// It follows the checkpoint's objects.
    Checkpoint(Hop<'a>),
    /// A Workload in both dumps, before and after, with the reasons of its evictions in between.
    Dumped(&'a Workload, &'a Workload, &'a [String]),
    /// What `diff` has in place of a history.
    Dumps(&'a DumpPair<'a>),
    /// The last change, however the history ends.
    End,
}

/// One write. The cluster already holds `new`.
pub(crate) struct Write<'a, T> {
    pub(crate) id: &'a Id,
    pub(crate) old: Option<&'a T>,
    pub(crate) new: Option<&'a T>,
}

impl<T> Copy for Write<'_, T> {}

impl<T> Clone for Write<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, T> Write<'a, T> {
    /// `new`, if this write has made something true of it.
    pub(crate) fn became(self, holds: impl Fn(&T) -> bool) -> Option<&'a T> {
        self.new.filter(|it| holds(it) && !self.old.is_some_and(&holds))
    }

    /// Whether something was true of the object, and no longer is.
    pub(crate) fn ceased(self, holds: impl Fn(&T) -> bool) -> bool {
        self.old.is_some_and(&holds) && !self.new.is_some_and(&holds)
    }

    /// The object as it is, or as it was if it has gone.
    pub(crate) fn last(self) -> Option<&'a T> {
        self.new.or(self.old)
    }

    pub(crate) fn both(self) -> impl Iterator<Item = &'a T> {
        self.old.into_iter().chain(self.new)
    }

    pub(crate) fn is_to(self, kind: &str) -> bool {
        self.id.kind == kind
    }

    fn map<U>(self, view: impl Fn(&'a T) -> Option<&'a U>) -> Option<Write<'a, U>> {
        let write =
            Write { id: self.id, old: self.old.and_then(&view), new: self.new.and_then(&view) };
        write.last().map(|_| write)
    }
}

impl<'a> Write<'a, Object> {
    pub(crate) fn of<T: Kind>(self) -> Option<Write<'a, T>> {
        self.map(T::of)
    }

    pub(crate) fn edits_spec(self) -> bool {
        self.old.zip(self.new).is_none_or(|(old, new)| !old.has_spec_of(new))
    }

    /// Works out what this write amounts to.
    pub(crate) fn changes(self, cluster: &Cluster) -> Vec<Change<'a>> {
        let mut changes = Vec::with_capacity(8);
        changes.push(Change::Written(self));
        let Some(object) = self.last() else { return changes };
        if matches!(object, Object::Queue(_) | Object::Flavor(_)) && self.edits_spec() {
            changes.push(Change::QueueEdited(self));
        }
        if cluster.job_ref(object).is_some_and(|job| job.uid == object.uid) {
            changes.extend(self.map(Object::as_job).map(Change::JobWritten));
        }
        if let Some(write) = self.of::<Pod>() {
            changes.push(Change::PodWritten(write));
            changes.extend(
                write.became(|it| !it.is_gated()).map(|it| Change::PodStarted(it, write.old)),
            );
        }
        if let Some(write) = self.of::<Workload>() {
            changes.push(Change::WorkloadWritten(write));
            changes.extend(write.transitions().into_iter().flatten());
        }
        changes
    }
}

impl<'a> Write<'a, Workload> {
    /// `new`, if it holds quota.
    pub(crate) fn holder(self) -> Option<&'a Workload> {
        self.new.filter(|it| it.holds_quota())
    }

    /// `old`, if it held quota.
    pub(crate) fn former_holder(self) -> Option<&'a Workload> {
        self.old.filter(|it| it.holds_quota())
    }

    /// The Workload as it was, if it held quota in the same ClusterQueue already.
    pub(crate) fn held_before(self) -> Option<&'a Workload> {
        let queue = self.holder()?.cluster_queue();
        self.former_holder().filter(|it| it.cluster_queue() == queue)
    }

    /// The Workload, if this write gives it quota.
    pub(crate) fn reserves(self) -> Option<&'a Workload> {
        self.holder().filter(|_| self.held_before().is_none() && !self.only_reactivates())
    }

    /// In the middle of its eviction, a Workload still has the admission that it is about to lose.
    fn only_reactivates(self) -> bool {
        self.old.zip(self.new).is_some_and(|(old, new)| {
            !old.is_active() && old.is(Evicted) && old.json()["status"] == new.json()["status"]
        })
    }

    fn transitions(self) -> [Option<Change<'a>>; 5] {
        let (holder, before) = (self.holder(), self.held_before());
        let is_moved =
            |new: &&Workload| before.is_none_or(|it| it.status.admission != new.status.admission);
        let admitted = self.became(Workload::is_admitted).filter(|_| !self.only_reactivates());
        [
            self.became(|it| it.is(Evicted)).map(|it| Change::Evicted(it, self.old)),
            self.former_holder()
                .filter(|_| holder.is_none())
                .map(|it| Change::Released(it, self.new)),
            self.reserves().map(|it| Change::Reserved(it, self.old)),
            holder.filter(is_moved).map(|it| Change::Assigned(it, before)),
            admitted.map(Change::Admitted),
        ]
    }
}

/// An object at two moments, with all its fields.
#[derive(Clone, Copy)]
pub(crate) struct Compared<'a> {
    pub(crate) old: Option<&'a Value>,
    pub(crate) new: Option<&'a Value>,
    /// Whether the scenario stopped halfway, so that only a loss can be judged.
    pub(crate) is_halfway: bool,
}

impl<'a> Compared<'a> {
    pub(crate) fn both(&self) -> Option<(&'a Value, &'a Value)> {
        self.old.zip(self.new).filter(|_| !self.is_halfway)
    }
}

/// The way from one checkpoint to the next.
#[derive(Clone, Copy)]
pub(crate) struct Hop<'a> {
    /// Kueue's objects at the last checkpoint, if there was one.
    pub(crate) before: Option<&'a [Arc<Value>]>,
    pub(crate) checkpoint: &'a Checkpoint,
    /// The release that should run.
    pub(crate) subject: &'a Subject,
}
