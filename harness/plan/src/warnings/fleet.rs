//! Warnings for a cluster that is a MultiKueue manager or one of its workers.

use queueproof_store::Table;

use super::{
    rule::{Found, Level, Note, Rule, WarningId, warn},
    upgrade::{Upgrade, among_the_queues, ids},
};
use crate::skew::{ALONE, Drain, Role, Side, dispatching, partners, spans};

pub(crate) const MISSING_CLUSTERS: WarningId = WarningId("multikueue-alone");

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: MISSING_CLUSTERS,
        harm: "A manager and its workers cannot talk to each other, or a worker ends or charges the manager's jobs wrongly.",
        handling: "With the snapshots of them all, it takes them in an order that works. With one, it does not begin until you accept that.",
        find: alone,
        notes: &[],
    },
    Rule {
        id: WarningId("multikueue-drain"),
        harm: "A manager rejects jobs that it has dispatched, or starts them a second time.",
        handling: "It does not take that hop until they have ended.",
        find: drain,
        notes: &[],
    },
    Rule {
        id: WarningId("multikueue-workers"),
        harm: "A manager refuses the kubeconfig of a worker.",
        handling: "Nothing. It reads no worker's kubeconfig.",
        find: super::rule::by_notes,
        notes: &[Note {
            since: &["0.13.8", "0.14.3", "0.15.0"],
            says: "A worker's kubeconfig is refused if it names a file, runs a program, skips the check of TLS or has a password. That worker then gets no more work.",
            affects: |it| it.all("MultiKueueCluster"),
            unseen: among_the_queues,
            advice: Some((
                Level::Decide,
                "queueproof does not read those kubeconfigs. Make sure that each has its token and its CA inline.",
            )),
        }],
    },
];

fn sides<'a>(upgrade: &'a Upgrade) -> Vec<Side<'a>> {
    let stops = upgrade.route.stops().zip(upgrade.settings);
    stops.map(|(stop, it)| Side { release: &stop.release, settings: Some(it) }).collect()
}

fn alone(upgrade: &Upgrade) -> Vec<Found> {
    if upgrade.route.is_in_fleet {
        return Vec::new();
    }
    let (role, objects) = match upgrade.all("MultiKueueCluster") {
        workers if !workers.is_empty() => (Role::Manager, workers),
        _ => (Role::Worker, ids(upgrade.cluster.copies())),
    };
    if objects.is_empty() {
        return Vec::new();
    }
    let (missing, others) = match role {
        Role::Manager => (
            "This cluster is a MultiKueue manager, and the snapshots of these workers are missing.",
            "each worker",
        ),
        Role::Worker => (
            "This cluster is a MultiKueue worker, as these Workloads show, and the snapshot of its manager is missing.",
            "the manager",
        ),
    };
    let all = Table::built_in().map(|it| it.every_kueue()).unwrap_or_default();
    let needs = sides(upgrade).into_iter().map(|it| {
        format!("Beside {}, {others} must run {}.", it.release.name, partners(it, role, &all))
    });
    let mut harm = format!("{missing} {}", Vec::from_iter(needs).join(" "));
    if role == Role::Worker {
        let calm = spans(&all, |it| Drain::for_worker(it).is_none());
        harm += &format!(
            " Unless the manager runs {calm}, each hop may make it start the running jobs again."
        );
    }
    let fix = format!(
        "Give `plan` the snapshots of the manager and all its workers. To upgrade this cluster by itself, see to those releases, and give --accept {ALONE}."
    );
    warn(Level::Decide, objects, harm, fix)
}

fn drain(upgrade: &Upgrade) -> Vec<Found> {
    let (checks, sides) = (dispatching(upgrade.cluster.all("AdmissionCheck")), sides(upgrade));
    let of_hop = |ends: &[Side]| {
        let drain = Drain::for_manager(ends[0], ends[1]).filter(|_| !checks.is_empty())?;
        let left = ids(upgrade
            .cluster
            .workloads("admissionChecks")
            .filter(|it| drain.waits_for(it, &checks)));
        let (to, what) = (&ends[1].release.name, drain.what());
        let fix = format!("The hop to {to} begins only once {what} has ended. {}", drain.advice());
        Some(match left.is_empty() {
            true => warn(
                Level::Handled,
                checks.iter().map(|it| format!("AdmissionCheck/{it}")),
                drain.harm(),
                fix,
            ),
            false => warn(Level::Decide, left, drain.harm(), fix),
        })
    };
    sides.windows(2).filter_map(of_hop).flatten().collect()
}
