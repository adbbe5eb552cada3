//! The plan of a MultiKueue manager and its workers.

use std::path::PathBuf;

use super::*;
use crate::{
    FleetPlan, SavedFleet, members,
    skew::{Drain, Obstacle, Side},
};

const CHECK: &str = "{apiVersion: kueue.x-k8s.io/VERSION, kind: AdmissionCheck, metadata: {name: away}, spec: {controllerName: kueue.x-k8s.io/multikueue}}";

fn object(kind: &str, name: &str) -> Value {
    let namespace = if kind == "LocalQueue" { "team" } else { "" };
    json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

fn cluster(file: &str, objects: &[Value]) -> (PathBuf, ClusterDescription) {
    let mut own =
        ClusterDescription::new(objects.iter().map(Into::into).collect(), Given::default())
            .unwrap();
    own.installation.cluster = Some(file.trim_end_matches("-again").into());
    (format!("{file}.json").into(), own)
}

fn manager(workers: &[&str]) -> (PathBuf, ClusterDescription) {
    let own =
        [object("LocalQueue", "main"), yaml::parse(&CHECK.replace("VERSION", "v1beta1")).unwrap()];
    cluster(
        "hub",
        &Vec::from_iter(workers.iter().map(|it| object("MultiKueueCluster", it)).chain(own)),
    )
}

fn worker(file: &str) -> (PathBuf, ClusterDescription) {
    cluster(file, &[object("LocalQueue", "main")])
}

/// `from` has the releases of the manager, of `east` and of `west`.
fn fleet(from: [&str; 3], to: &str) -> FleetPlan {
    let snapshots = [manager(&["east", "west"]), worker("east"), worker("west")];
    let members = members(&snapshots).unwrap();
    let route = |from| {
        Route::among(stop(release(from)), stop(release(to)), &[stop(release("0.18.1"))]).unwrap()
    };
    let clusters =
        members.iter().map(|it| (it, &snapshots[it.snapshot].1, route(from[it.snapshot])));
    tokio::runtime::Runtime::new().unwrap().block_on(FleetPlan::new(clusters.collect())).unwrap()
}

/// Each as its cluster, its release, the gates that are off there, and a `!` for a drain.
fn hops(plan: &FleetPlan) -> String {
    let hop = |it: &Value| {
        let gates = it.list("gates_off").iter().map(|it| format!(" -{}", it.as_str().unwrap()));
        let drain = if it["drain"].is_null() { "" } else { "!" };
        format!(
            "{drain}{} {}{}",
            it["worker"].as_str().unwrap_or("hub"),
            it.text("to"),
            String::from_iter(gates)
        )
    };
    Vec::from_iter(plan.as_json().list("hops").iter().map(hop))
        .join(", ")
        .replace("FinishOrphanedWorkloads", "Orphans")
}

#[rstest]
#[case(["0.12.2"; 3], "0.20.3", "!east 0.18.1 -Orphans, !west 0.18.1 -Orphans, !hub 0.18.1, hub 0.20.3, east 0.20.3, west 0.20.3")]
#[case(["0.12.2"; 3], "0.18.1", "!east 0.18.1 -Orphans, !west 0.18.1 -Orphans, !hub 0.18.1, !east 0.18.1, !west 0.18.1")]
#[case(["0.18.1"; 3], "0.20.3", "hub 0.20.3, east 0.20.3, west 0.20.3")]
#[case(["0.17.8"; 3], "0.20.3", "east 0.20.3, west 0.20.3, hub 0.20.3")]
#[case(["0.17.8", "0.20.3", "0.17.8"], "0.20.3", "west 0.20.3, hub 0.20.3")]
#[case(["0.20.3"; 3], "0.20.3", "")]
fn the_order_of_hops(#[case] from: [&str; 3], #[case] to: &str, #[case] wanted: &str) {
    assert_eq!(hops(&fleet(from, to)), wanted);
}

/// This goes by the settings that each cluster's own plan installs, and not by what the order has noted.
#[test]
fn no_hop_breaks_a_pair_that_works_and_no_gate_stays() {
    let releases = ["0.12.2", "0.14.4", "0.15.2", "0.17.1", "0.17.8", "0.18.1"];
    let starts = releases.iter().flat_map(|hub| releases.map(|east| [*hub, east, "0.15.2"]));
    for (from, to) in starts.flat_map(|it| [(it, "0.18.1"), (it, "0.20.3")]) {
        let plan = fleet(from, to);
        let side = |hops, cluster: usize| {
            let (own, at) = (&plan.plans[cluster], plan.saved().stop_after(hops, cluster));
            Side {
                release: &own.route.stops().nth(at).unwrap().release,
                settings: Some(&own.settings[at]),
            }
        };
        let all = plan.saved().moves.len();
        for worker in [1, 2] {
            let works = Vec::from_iter(
                (0..=all).map(|it| Obstacle::between(side(it, 0), side(it, worker)).is_none()),
            );
            assert!(works.is_sorted() && works[all], "{from:?} to {to}: {}", hops(&plan));
        }
        for last in [0, 1, 2].map(|it| side(all, it)) {
            assert_eq!(last.release.name, to);
            assert!(last.settings.unwrap().gates().values().all(|it| *it), "{from:?} to {to}");
        }
    }
}

#[test]
fn a_pair_that_does_not_work_today_is_named_and_mended_first() {
    let plan = fleet(["0.18.1", "0.12.2", "0.18.1"], "0.20.3");
    assert!(plan.as_text().contains("The manager and worker east do not work together today"));
    assert!(plan.saved().lacks_a_connection && plan.needs_a_decision());
    assert!(hops(&plan).starts_with("!east 0.18.1"), "{}", hops(&plan));
}

#[test]
fn its_folder_is_read_again_and_an_edited_order_is_refused() {
    let (plan, folder) = (fleet(["0.12.2"; 3], "0.18.1"), tempfile::tempdir().unwrap());
    plan.write(folder.path()).unwrap();
    let read = SavedFleet::read(folder.path()).unwrap();
    assert_eq!(read.moves, plan.saved().moves);
    assert!(read.plans.iter().all(|it| it.fleet.is_some()));
    let gates = |stop: usize| {
        let east = &read.plans[1];
        east.document(&east.stops[stop].file("values")).list("controllerManager.featureGates").len()
    };
    assert_eq!([gates(1), gates(2)], [1, 0]);

    let mut edited = json!(read);
    edited["moves"].as_array_mut().unwrap().remove(0);
    std::fs::write(folder.path().join("fleet.json"), edited.to_string()).unwrap();
    let error = SavedFleet::read(folder.path()).err().unwrap().to_string();
    assert!(error.ends_with("hop 3 is not the next in its cluster's plan"), "{error}");
}

#[rstest]
#[case(vec![worker("east"), worker("west")], "none of east.json and west.json has a MultiKueueCluster")]
#[case(vec![manager(&["east", "west"]), worker("east")], "none of the manager's MultiKueueCluster west")]
#[case(vec![manager(&["east"]), worker("east"), worker("north")], "too few MultiKueueClusters for north.json")]
#[case(vec![manager(&["east", "west"]), worker("east"), worker("east-again")], "east.json and east-again.json are of the same cluster")]
#[case(vec![manager(&["east"]), cluster("east", &[object("LocalQueue", "other")])], "east.json has none of the manager's LocalQueues")]
#[case(vec![manager(&["east"]), cluster("east", &[object("MultiKueueCluster", "far")])], "hub.json and east.json are each of a manager")]
#[case(vec![manager(&["../east"]), worker("east")], "is no name that Kubernetes takes")]
fn snapshots_that_form_no_fleet_are_refused(
    #[case] snapshots: Vec<(PathBuf, ClusterDescription)>,
    #[case] why: &str,
) {
    let error = members(&snapshots).err().unwrap().to_string();
    assert!(error.contains(why), "{error}");
}

#[rstest]
#[case(["gpu-10", "gpu-1"], [2, 1], false)]
#[case(["old-gpu-10", "old-gpu-1"], [2, 1], false)]
#[case(["other", "gpu-1"], [2, 1], false)]
#[case(["a", "b"], [1, 2], true)]
fn a_worker_is_known_by_its_file(
    #[case] files: [&str; 2],
    #[case] places: [usize; 2],
    #[case] is_guessed: bool,
) {
    let found =
        members(&[manager(&["gpu-1", "gpu-10"]), worker(files[0]), worker(files[1])]).unwrap();
    assert_eq!([found[1].snapshot, found[2].snapshot], places);
    assert_eq!(found[1].assumption.is_some(), is_guessed);
}

#[rstest]
#[case(
    "{apiVersion: kueue.x-k8s.io/VERSION, kind: MultiKueueCluster, metadata: {name: east}}",
    "Beside 0.18.1, each worker must run 0.18.0 to"
)]
#[case(
    "{apiVersion: kueue.x-k8s.io/VERSION, kind: Workload, metadata: {namespace: a, name: w, labels: {kueue.x-k8s.io/multikueue-origin: m}}}",
    "Beside 0.18.1, the manager must run 0.16.9, or 0.17.4 to"
)]
fn one_cluster_of_a_fleet_is_told_what_the_others_must_run(
    #[case] object: &str,
    #[case] words: &str,
) {
    let saved = |objects| plan_with("0.12.2 0.18.1", objects, Given::default()).saved().unwrap();
    assert!(saved(object).fleet.unwrap().contains(words));
    assert!(saved("").fleet.is_none());
}

#[test]
fn a_manager_looks_for_undrained_work_once_it_takes_no_more() {
    let switch = |objects| {
        plan_with("0.12.2 0.18.1", objects, Given::default()).hops[0].forward.switch.clone()
    };
    let work = Drain { running: true, batch_jobs: true };
    assert_eq!(switch(CHECK)[..2], [Step::Stop, Step::Drain { work }]);
    assert!(!switch("").contains(&Step::Drain { work }));
}

#[rstest]
#[case("Job", "away", &[], [false, true])]
#[case("Job", "away", &["QuotaReserved"], [true, true])]
#[case("Pod", "away", &["QuotaReserved"], [true, false])]
#[case("Job", "away", &["QuotaReserved", "Finished"], [false, false])]
#[case("Job", "budget", &["QuotaReserved"], [false, false])]
fn what_a_drain_waits_for(
    #[case] kind: &str,
    #[case] check: &str,
    #[case] conditions: &[&str],
    #[case] wanted: [bool; 2],
) {
    let version = if kind == "Job" { "batch/v1" } else { "v1" };
    let conditions =
        Vec::from_iter(conditions.iter().map(|it| json!({"type": it, "status": "True"})));
    let workload = json!({
        "metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "controller": true}]},
        "status": {"admissionChecks": [{"name": check}], "conditions": conditions},
    });
    let drains = [true, false].map(|running| Drain { running, batch_jobs: !running });
    assert_eq!(drains.map(|it| it.waits_for(&workload, &["away"].into())), wanted);
}
