//! Where in a topology a Workload is placed, and whether it is.

use proptest::{collection::vec, prelude::*};
use queueproof_judge::Check::*;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

const HOST: &str = "kubernetes.io/hostname";

/// Nodes 0 and 1 are in one rack, and 2 and 3 in another.
fn node(number: usize, cpu: u32) -> Value {
    let name = format!("n{number}");
    object("Node", "", &name)
        .with("metadata.labels", json!({HOST: name, "rack": format!("r{}", number / 2)}))
        .with("status.allocatable", json!({"cpu": cpu, "pods": 100}))
        .marked("Ready")
}

fn tainted(node: Value) -> Value {
    node.with("spec.taints", json!([{"key": "broken", "effect": "NoSchedule"}]))
}

fn with_nodes(nodes: impl IntoIterator<Item = Value>) -> Story {
    let topology = object("Topology", "", "racks")
        .with("spec.levels", json!([{"nodeLabel": "rack"}, {"nodeLabel": HOST}]));
    let flavor = object("ResourceFlavor", "", "plain").with("spec.topologyName", json!("racks"));
    let story = Story::configured(json!({"featureGates": {"TopologyAwareScheduling": true}}));
    story
        .put([topology, flavor, queue("main", json!({"nominalQuota": 100}))])
        .put(nodes)
        .wait(A_VIEW)
}

fn asking(count: usize, cpu: u32, level: Option<&str>, pod: Value) -> Value {
    let mut workload = waiting("a", "main", cpu);
    let set = &mut workload["spec"]["podSets"][0];
    (set["count"], set["topologyRequest"]) = (json!(count), json!({"required": level}));
    set["template"]["spec"]
        .as_object_mut()
        .unwrap()
        .extend(pod.as_object().cloned().unwrap_or_default());
    workload
}

/// With one pod on each of these nodes.
fn placed(workload: Value, nodes: &[usize]) -> Value {
    let domains =
        Value::from_iter(nodes.iter().map(|it| json!({"values": [format!("n{it}")], "count": 1})));
    let mut placed = workload.running();
    placed["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
        json!({"levels": [HOST], "domains": domains});
    placed
}

fn in_rack(rack: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]});
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}})
}

#[rstest]
#[case(in_rack("r0"), &[0, 1], None)]
#[case(in_rack("r1"), &[0, 1], Some("no node meets its required affinity"))]
#[case(json!({"nodeSelector": {"rack": "r1"}}), &[0, 1], Some("no node has the labels"))]
#[case(Value::Null, &[2, 3], Some("does not tolerate"))]
#[case(json!({"tolerations": [{"operator": "Exists"}]}), &[2, 3], None)]
#[case(Value::Null, &[1, 2], Some("spread over 2 domains of rack"))]
#[case(Value::Null, &[1], Some("has 1 pods of pod set main placed, and 2 admitted"))]
fn an_assignment_suits_its_pods(
    #[case] pod: Value,
    #[case] nodes: &[usize],
    #[case] words: Option<&str>,
) {
    let story = with_nodes([node(0, 4), node(1, 4), node(2, 4), tainted(node(3, 4))]);
    let story = story.put([placed(asking(2, 1, Some("rack"), pod), nodes)]);
    match words {
        Some(words) => story.fails(TopologyHolds, "Workload/team/a", words),
        None => assert!(story.codes(TopologyHolds, 0).is_empty()),
    }
}

#[rstest]
#[case::room_for_both(4, 1)]
#[case::room_for_either(3, 0)]
fn several_pod_sets_plainly_fit_if_as_many_of_the_largest_pods_do(
    #[case] cpu: u32,
    #[case] count: usize,
) {
    let mut workload = asking(1, 2, Some(HOST), Value::Null);
    let leader =
        asking(1, 2, None, Value::Null)["spec"]["podSets"][0].take().with("name", json!("leader"));
    workload["spec"]["podSets"].as_array_mut().unwrap().push(leader);
    assert_eq!(
        with_nodes([node(0, cpu)]).put([workload]).codes(TopologyHolds, THE_BOUND).len(),
        count
    );
}

#[rstest]
#[case("Never", 0)]
#[case("LowerPriority", 1)]
fn room_on_the_nodes_is_made_by_preemption(#[case] policy: &str, #[case] count: usize) {
    let queue = queue("main", json!({"nominalQuota": 100}))
        .with("spec.preemption.withinClusterQueue", json!(policy));
    let low = placed(asking(1, 3, None, Value::Null), &[0])
        .with("metadata", task("low", "main", 3, 0)["metadata"].take());
    let story = with_nodes([node(0, 4)]).put([
        queue,
        low,
        asking(1, 3, None, Value::Null).with("spec.priority", json!(5)),
    ]);
    assert_eq!(story.codes(PreemptsInTime, THE_BOUND).len(), count);
}

#[test]
fn nodes_that_have_just_come_excuse_no_placement() {
    let story = with_nodes([]).put([node(0, 4), placed(asking(1, 1, None, in_rack("r1")), &[0])]);
    assert_eq!(story.codes(TopologyHolds, 0), ["unsuitable-domain"]);
}

#[rstest]
#[case("0.18.1", "rack", "r0", "topology-without-hosts")]
#[case("0.18.1", HOST, "n0", "violation")]
#[case("0.20.3", "rack", "r0", "violation")]
fn old_releases_look_at_single_nodes_only_at_the_level_of_hosts(
    #[case] release: &str,
    #[case] level: &str,
    #[case] domain: &str,
    #[case] weight: &str,
) {
    let mut workload = placed(asking(1, 1, None, in_rack("r1")), &[0]);
    workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
        json!({"levels": [level], "domains": [{"values": [domain], "count": 1}]});
    let story = with_nodes([node(0, 4)]).judged_as(release).put([workload]);
    assert_eq!(story.findings(TopologyHolds)[0].0, weight);
}

#[rstest]
#[case::selects_another_rack("r1", "topology-without-hosts")]
#[case::selects_its_own("r0", "violation")]
fn a_pod_stays_gated_if_it_selects_another_domain(#[case] rack: &str, #[case] weight: &str) {
    let mut workload = placed(asking(1, 1, None, Value::Null), &[0]);
    workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
        json!({"levels": ["rack"], "domains": [{"values": ["r0"], "count": 1}]});
    let gated = pod("a", 1)
        .with("spec.nodeSelector", json!({"rack": rack}))
        .with("spec.schedulingGates", json!([{"name": "kueue.x-k8s.io/topology"}]))
        .with("status.phase", json!("Pending"));
    let story = with_nodes([node(0, 4)]).judged_as("0.18.1").put([job("a"), workload, gated]);
    assert_eq!(story.wait(THE_BOUND).checkpoint().findings(StartedInTime)[0].0, weight);
}

fn bystander(number: usize, cpu: u32) -> Value {
    pod(&format!("other{number}"), cpu)
        .with("metadata.ownerReferences", Value::Null)
        .with("spec.nodeName", json!(format!("n{number}")))
}

#[rstest]
#[case::was_there(true, 1)]
#[case::came_later(false, 0)]
fn a_pod_is_not_pinned_to_a_node_that_was_full(#[case] was_there: bool, #[case] count: usize) {
    let workload = asking(1, 2, None, Value::Null);
    let stuck = pod("a", 2)
        .with("spec.nodeSelector", json!({HOST: "n0"}))
        .with("status", json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}));
    let story = with_nodes([node(0, 4)])
        .put(was_there.then(|| bystander(0, 3)))
        .put([job("a"), workload.clone()])
        .wait(A_VIEW);
    let story = story.put([placed(workload, &[0]), bystander(0, 3), stuck]);
    assert_eq!(story.codes(TopologyHolds, THE_BOUND), vec!["pod-pinned-in-vain"; count]);
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn admission_is_owed_if_any_placement_of_the_pods_works(
        nodes in vec((1..6u32, 0..3u32, prop::bool::weighted(0.2)), 4), count in 1..4usize, cpu in 1..4u32,
        level in prop::sample::select(&[None, Some("rack"), Some(HOST)][..]),
    ) {
        let mut placements = (0..4usize.pow(count as u32)).map(|it| Vec::from_iter((0..count).map(|pod| it >> (2 * pod) & 3)));
        let has_place = placements.any(|placement| {
            let domain = |node: usize| level.map_or(0, |it| if it == HOST { node } else { node / 2 });
            placement.iter().all(|at| {
                let ((size, used, is_tainted), pods) = (nodes[*at], placement.iter().filter(|it| *it == at).count() as u32);
                !is_tainted && used + pods * cpu <= size && domain(*at) == domain(placement[0])
            })
        });

        let objects = nodes.iter().enumerate().flat_map(|(number, (size, used, is_tainted))| {
            [if *is_tainted { tainted(node(number, *size)) } else { node(number, *size) }, bystander(number, *used)]
        });
        let story = with_nodes(objects).put([asking(count, cpu, level, Value::Null)]);
        prop_assert_eq!(story.codes(TopologyHolds, THE_BOUND), vec!["fits-on-nodes-and-waits"; usize::from(has_place)]);
    }
}

#[rstest]
#[case("3", 0)]
#[case("2", 1)]
fn a_limit_of_the_whole_pod_takes_room_on_its_node(#[case] limit: &str, #[case] findings: usize) {
    let pod = json!({"resources": {"limits": {"cpu": limit}}});
    let other = placed(asking(1, 0, None, pod), &[0])
        .with("metadata.name", json!("b"))
        .with("metadata.uid", json!("b"));
    let story = with_nodes([node(0, 4)]).put([other, asking(1, 2, None, Value::Null)]).wait(31);
    assert_eq!(story.findings(TopologyHolds).len(), findings);
}

#[rstest]
#[case::pod_ends(bystander(0, 4).with("status.phase", json!("Succeeded")))]
#[case::node_comes(node(1, 4))]
#[case::node_grows(node(0, 8))]
fn room_that_comes_with_no_write_to_a_queue_is_owed(#[case] write: Value) {
    let story = with_nodes([node(0, 4), bystander(0, 4)]).put([asking(1, 4, None, Value::Null)]);
    assert!(story.clone().codes(TopologyHolds, THE_BOUND).is_empty());
    assert_eq!(
        story.wait(1).put_only(write).codes(TopologyHolds, THE_BOUND),
        ["fits-on-nodes-and-waits"]
    );
}
