//! What happens to jobs that run or wait.

use jiff::{SignedDuration, Timestamp};
use queueproof_model::{
    jobs::{self, SPARK_FRAMEWORK, STATEFUL_SET, pods, spark},
    object::Object,
    release::{Release, Trait},
};
use semver::Version;
use serde_json::{Value, json};

use super::{
    rule::{Found, Level, Note, Rule, WarningId, by_notes, objects_of, warn},
    upgrade::{Upgrade, among_the_queues, among_the_settings, among_the_work, ids, manager_if},
};
use crate::cluster::holds;

const DEFAULT_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

pub const SPARK_RESTARTS: WarningId = WarningId("spark-restarts");

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: WarningId("flavor-terminating"),
        harm: "A new manager lets a deleted flavor go that is in use.",
        handling: "It does not begin while there is one.",
        find: |upgrade| {
            let objects =
                ids(upgrade.cluster.all("ResourceFlavor").filter(|it| it.is_terminating()));
            let harm = "A manager that starts may let a deleted flavor go before it has read the queues that use it, which then admit nothing.";
            let fix = "Take it out of its queues, or make it again. The script does not begin while one is terminating.";
            warn(Level::Decide, objects, harm, fix)
        },
        notes: &[],
    },
    Rule {
        id: WarningId("job-being-deleted"),
        harm: "From 0.18, a job that a finalizer keeps loses its quota while its pods run.",
        handling: "Nothing.",
        find: |it| it.jobs_being_deleted(),
        notes: &[],
    },
    Rule {
        id: WarningId("jobs-bypass-quota"),
        harm: "New jobs start at once, outside quota.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[Note {
            since: &["0.18.0"],
            says: "Kueue's webhooks leave out kube-system and Kueue's own namespace, so a new job there starts at once, outside quota.",
            affects: |it| {
                ids(it.cluster.all("LocalQueue").filter(|queue| {
                    ["kube-system", &it.cluster.installation.namespace].contains(&queue.namespace())
                }))
            },
            unseen: among_the_queues,
            advice: Some((
                Level::Decide,
                "Move these queues and their jobs to another namespace first.",
            )),
        }],
    },
    Rule {
        id: WarningId("old-topology-work"),
        harm: "Pods that were placed in a topology before 0.14 count twice on their nodes, or stay gated.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[Note {
            since: &["0.17.0"],
            says: "Pods that were placed in a topology before 0.14 are no longer known as such. They may count twice on their nodes, or stay gated.",
            affects: |it| match it.ends().0.version < Version::new(0, 14, 0) {
                true => it.placed_work(),
                false => Vec::new(),
            },
            unseen: |it| match it.placed_work().is_empty() {
                true => among_the_work(it),
                false => Some(
                    "kubectl get workloads --all-namespaces, for any that began under 0.13 or earlier",
                ),
            },
            advice: Some((Level::Decide, "Let them end first.")),
        }],
    },
    Rule {
        id: SPARK_RESTARTS,
        harm: "Labelled Spark applications get queued, and those that run restart.",
        handling: "It turns the integration on, but does not begin while one runs.",
        find: |upgrade| {
            let objects =
                ids(upgrade.cluster.spark().filter(|_| upgrade.choices.starts_to_queue_spark));
            let harm = "They have a queue label, so the script turns the Spark integration on. That restarts each one that runs then, from the beginning.";
            let fix = "Let them end first: the script does not begin while one runs. To leave Spark unqueued, take the label off and make a new plan.";
            warn(Level::Decide, objects, harm, fix)
        },
        notes: &[],
    },
    Rule {
        id: WarningId("spark-costs-more"),
        harm: "From 0.20, Spark is charged for its cores and its memory overhead.",
        handling: "It does not begin while an application runs.",
        find: |it| it.spark_costs_more(),
        notes: &[Note {
            since: &["0.20.0"],
            says: "Spark applications are charged for their cores and their memory overhead.",
            affects: |it| objects_of(it.spark_costs_more()),
            unseen: among_the_work,
            advice: None,
        }],
    },
    Rule {
        id: WarningId("spark-size-refused"),
        harm: "From 0.20, a Spark application with a size such as 512Mi is refused.",
        handling: "Nothing.",
        find: |it| it.spark_refused(),
        notes: &[Note {
            since: &["0.20.0"],
            says: "A Spark application's memory must be written as Spark does, such as 512m.",
            affects: |it| objects_of(it.spark_refused()),
            unseen: among_the_work,
            advice: None,
        }],
    },
    Rule {
        id: WarningId("ray-costs-more"),
        harm: "Ray's sidecars are charged, so a job may no longer fit its queue.",
        handling: "Nothing.",
        find: |it| it.ray_costs_more(),
        notes: &[
            Note {
                since: &["0.17.7", "0.18.3", "0.19.0"],
                says: "A RayJob's submitter is charged if it is a sidecar.",
                affects: |it| it.cluster.work_with("submissionMode", |_, it| it == "SidecarMode"),
                unseen: among_the_work,
                advice: None,
            },
            Note {
                since: &["0.19.0"],
                says: "Ray's autoscaler is charged.",
                affects: |it| it.cluster.work_with("enableInTreeAutoscaling", |_, it| it == true),
                unseen: among_the_work,
                advice: None,
            },
        ],
    },
    Rule {
        id: WarningId("devices-cost-more"),
        harm: "Jobs that use devices are charged more, and may no longer fit their queue.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[Note {
            since: &["0.20.0"],
            says: "Overhead and transformations that share a name with a mapped device class are charged too, as are the devices of sidecars.",
            affects: |it| manager_if(it.settings[0].config.has("resources.deviceClassMappings")),
            unseen: among_the_settings,
            advice: Some((
                Level::Decide,
                "Make sure that each quota of a mapped name covers the sum.",
            )),
        }],
    },
    Rule {
        id: WarningId("slice-size-refused"),
        harm: "A Workload whose slices in a topology are not whole is refused.",
        handling: "Nothing.",
        find: |it| it.empty_slices(),
        notes: &[Note {
            since: &["0.18.5", "0.19.1", "0.20.0"],
            says: "A slice needs both a topology and a size above 0.",
            affects: |it| objects_of(it.empty_slices()),
            unseen: among_the_work,
            advice: None,
        }],
    },
    Rule {
        id: WarningId("job-refused"),
        harm: "A job, or an edit of one, is refused that is taken today.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[
            Note {
                since: &["0.14.0"],
                says: "The name of a group of pod sets may not be a number.",
                affects: |it| {
                    let is_number = |_: &str, it: &Value| {
                        it.as_str().is_some_and(|it| it.parse::<u64>().is_ok())
                    };
                    ["kueue.x-k8s.io/podset-group-name", "podSetGroupName"]
                        .map(|key| it.cluster.work_with(key, is_number))
                        .concat()
                },
                unseen: among_the_work,
                advice: Some((
                    Level::Decide,
                    "Give the group another name in what makes these jobs.",
                )),
            },
            Note {
                since: &["0.18.5", "0.19.1", "0.20.0"],
                says: "The size of a queued LeaderWorkerSet's groups can no longer be changed.",
                affects: |it| it.jobs("LeaderWorkerSet"),
                unseen: among_the_work,
                advice: Some((Level::Note, "To change it, make the LeaderWorkerSet again.")),
            },
            Note {
                since: &["0.20.0"],
                says: "A negative subGroupCount is refused.",
                affects: |it| {
                    it.cluster
                        .work_with("subGroupCount", |_, it| it.as_i64().is_some_and(|it| it < 0))
                },
                unseen: among_the_work,
                advice: Some((Level::Decide, "Mend it, or let these end first.")),
            },
        ],
    },
    Rule {
        id: WarningId("old-jobs-evicted"),
        harm: "A manager that begins to wait for pods evicts healthy old jobs.",
        handling: "It marks them as ready, where the waiting cannot be kept off.",
        find: |it| it.old_jobs(),
        notes: &[],
    },
    Rule {
        id: WarningId("statefulset-pods-stuck"),
        harm: "The deleted pods of a StatefulSet keep Kueue's finalizer, and their quota.",
        handling: "It takes the finalizer off.",
        find: |it| it.stateful_pods(),
        notes: &[],
    },
];

impl Upgrade<'_> {
    fn placed_work(&self) -> Vec<String> {
        self.cluster.work_with("topologyAssignment", |_, _| true)
    }

    fn jobs_being_deleted(&self) -> Vec<Found> {
        let first = self.route.legs().find(|(old, new)| new.gains(Trait::FreesDeletedJobs, old));
        let Some((_, first)) = first else { return Vec::new() };
        let dying = self.cluster.jobs("deletionTimestamp").filter(|it| it.is_terminating());
        let harm = format!(
            "A finalizer keeps them. {} hands out their quota at once, while their pods may still run.",
            first.title()
        );
        let fix = "Let them go before the upgrade.";
        warn(Level::Decide, ids(dying.filter(|it| it.kind() != "Pod")), harm, fix)
    }

    fn old_jobs(&self) -> Vec<Found> {
        let (from, to) = self.ends();
        let begins =
            self.last_settings().waits_for_pods(to) && !self.settings[0].waits_for_pods(from);
        let unmarked = self.cluster.workloads("Admitted").take_while(|_| begins);
        let unmarked =
            unmarked.filter(|it| it.is("Admitted") && it.condition("PodsReady").is_none());
        let (now, mut old) = (self.cluster.taken_at().unwrap_or_else(Timestamp::now), 0);
        let running = ids(unmarked.inspect(|it| {
            let since =
                it.condition("Admitted").and_then(|it| it.text("lastTransitionTime").parse().ok());
            old += usize::from(since.is_some_and(|it| now.duration_since(it) > DEFAULT_TIMEOUT));
        }));
        let harm = format!(
            "{} evicts work whose pods are not ready within 30 minutes, and may evict healthy work that is older before it has looked. {old} of these are that old already.",
            to.title()
        );
        let fix = "The script first marks each admitted Workload as PodsReady.";
        warn(Level::Handled, running, harm, fix)
    }

    fn stateful_pods(&self) -> Vec<Found> {
        let (from, to) = self.ends();
        let holds_them = from.has(Trait::HoldsStatefulPods);
        let is_affected = |it: &Value| {
            let is_its_pod = pods::has_finalizer(it)
                && it.controller().is_some_and(|it| STATEFUL_SET.is_kind_of(it));
            is_its_pod || holds_them && STATEFUL_SET.is_kind_of(it)
        };
        let is_new = self.is_new(Trait::StrandsStatefulPods);
        let objects = ids(self.cluster.jobs("StatefulSet").filter(is_affected).filter(|_| is_new));
        let harm = format!(
            "Their pods have a finalizer that {} never removes. Once deleted they stay, and hold their quota.",
            to.title()
        );
        let fix = "The script takes the finalizer off.";
        warn(Level::Handled, objects, harm, fix)
    }

    /// Each application, with what it is charged before and after.
    fn spark_charges(&self) -> impl Iterator<Item = (String, [Option<Vec<spark::Role>>; 2])> {
        let (from, to) = self.ends();
        let is_queued =
            self.settings[0].queues(SPARK_FRAMEWORK) && !self.choices.starts_to_queue_spark;
        self.cluster.spark().filter(move |_| is_queued).map(move |it| {
            let spec = it["spec"].get("template").unwrap_or(&it["spec"]);
            let run =
                json!({"apiVersion": it["apiVersion"], "kind": "SparkApplication", "spec": spec});
            let charge =
                |release: &Release| spark::charged(&run, release.spark.map(|it| it.arithmetic));
            (it.id().to_string(), [from, to].map(charge))
        })
    }

    fn spark_costs_more(&self) -> Vec<Found> {
        let words = |roles: &[spark::Role]| {
            format!("cpu {}, memory {}", spark::total(roles, "cpu"), spark::total(roles, "memory"))
        };
        let dearer = self.spark_charges().filter_map(|(id, [old, new])| {
            let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
            Some(format!("{id} ({} becomes {})", words(&old), words(&new)))
        });
        let harm = format!(
            "{} charges Spark for its cores and its memory overhead. One that runs then is restarted, and may no longer fit its queue.",
            self.route.to().title()
        );
        let fix =
            "Raise the quotas, and let them end first: the script does not begin while one runs.";
        warn(Level::Decide, dearer, harm, fix)
    }

    fn spark_refused(&self) -> Vec<Found> {
        let refused = self.spark_charges().filter(|(_, [old, new])| old.is_some() && new.is_none());
        let to = self.route.to().title();
        let harm = format!("{to} reads sizes as Spark does, and cannot read theirs.");
        let fix = "Write memory as Spark does, such as 512m for 512Mi.";
        warn(Level::Decide, refused.map(|it| it.0), harm, fix)
    }

    fn ray_costs_more(&self) -> Vec<Found> {
        let is_charged = |key: &str, it: &Value| match key {
            "enableInTreeAutoscaling" => it == true && self.is_new(Trait::ChargesRayAutoscaler),
            "submissionMode" => it == "SidecarMode" && self.is_new(Trait::ChargesRaySubmitter),
            _ => false,
        };
        let jobs = self.cluster.jobs("ray.io").filter(|it| it.group() == "ray.io");
        let harm = format!(
            "{} also charges Ray's autoscaler and submitter sidecars. One that runs then may be restarted, and may no longer fit its queue.",
            self.route.to().title()
        );
        let fix = "Raise the quotas, and let them end first.";
        warn(Level::Decide, ids(jobs.filter(|it| holds(it, &is_charged))), harm, fix)
    }

    fn empty_slices(&self) -> Vec<Found> {
        let is_empty = |key: &str, it: &Value| {
            let is_empty = |size: &Value| size.as_i64().is_some_and(|it| it < 1);
            let mut constraints = it.list("podsetSliceRequiredTopologyConstraints").iter();
            key == "topologyRequest"
                && (is_empty(&it["podSetSliceSize"])
                    || it.has("podSetSliceSize") != it.has("podSetSliceRequiredTopology")
                    || constraints.any(|it| is_empty(&it["size"])))
        };
        // The names of these fields begin with podSetSlice or podsetSlice.
        let workloads = self.cluster.workloads("etSlice").filter(|it| holds(it, &is_empty));
        let named = workloads.filter(|_| self.is_new(Trait::RefusesEmptySlices)).map(|it| {
            let owner = jobs::owners(&it).first().and_then(|owner| {
                jobs::JobKind::of(owner).map(|kind| kind.id(it.namespace(), owner.text("name")))
            });
            owner.unwrap_or(it.id())
        });
        let harm = format!(
            "{} refuses a slice size below 1, a size with no topology, and a topology with no size.",
            self.route.to().title()
        );
        let fix = "Mend their slices, or let them end first.";
        warn(Level::Decide, named, harm, fix)
    }
}
