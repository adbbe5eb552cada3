//! Reads the gauges among a manager's metrics. Counters are left out, as they start again with each manager.

use std::collections::BTreeMap;

use queueproof_model::{gauges::Series, object::ObjectId};

const LONGEST_RECONCILE: &str = "workqueue_longest_running_processor_seconds";

#[derive(Default)]
pub(super) struct Metrics {
    pub(super) queues: BTreeMap<ObjectId, Vec<Series>>,
    /// The controllers that have been at work on one object for a second or more.
    pub(super) busy_ms: BTreeMap<String, u64>,
}

impl Metrics {
    pub(super) fn parse(text: &str) -> Self {
        let (mut metrics, mut is_wanted) = (Self::default(), false);
        for line in text.lines() {
            if let Some(declared) = line.strip_prefix("# TYPE ") {
                is_wanted = declared.ends_with(" gauge")
                    && (declared.starts_with("kueue_") || declared.starts_with(LONGEST_RECONCILE));
            } else if is_wanted && let Some(series) = parse_line(line) {
                metrics.add(series);
            }
        }
        metrics
    }

    fn add(&mut self, mut series: Series) {
        let seconds = series.number();
        let mut take = |key: &str| series.labels.remove(key);
        // A manager keeps the series that it set before it led, and queries leave those out.
        if take("replica_role").is_some_and(|it| it == "follower") {
            return;
        }
        let queue = if series.name == LONGEST_RECONCILE {
            let controller = take("name").filter(|_| seconds >= 1.0);
            return self.busy_ms.extend(controller.map(|it| (it, (seconds * 1000.0) as u64)));
        } else if series.name.starts_with("kueue_local_queue_") {
            take("namespace")
                .zip(take("name"))
                .map(|(home, name)| ObjectId::new("LocalQueue", &home, &name))
        } else if series.name.starts_with("kueue_cohort_") {
            take("cohort").map(|it| ObjectId::new("Cohort", "", &it))
        } else {
            take("cluster_queue").map(|it| ObjectId::new("ClusterQueue", "", &it))
        };
        if let Some(queue) = queue {
            self.queues.entry(queue).or_default().push(series);
        }
    }
}

/// Such as `name{key="value",other="value"} 1`. A line with no labels is about no queue.
fn parse_line(line: &str) -> Option<Series> {
    let (name, mut rest) = line.split_once('{').filter(|_| !line.starts_with('#'))?;
    let mut labels = BTreeMap::new();
    while let Some((key, quoted)) = rest.split_once('=') {
        // The format's three escapes are those of JSON.
        let mut values = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
        let value = values.next()?.ok()?;
        labels.extend((!value.is_empty()).then(|| (key.trim_start_matches(',').into(), value)));
        rest = &quoted[values.byte_offset()..];
    }
    let value = rest.split_once('}')?.1.split_whitespace().next()?;
    Some(Series { name: name.into(), labels, value: value.into() })
}

#[test]
fn the_leaders_gauges_are_sorted_by_queue() {
    let text = r#"# TYPE kueue_admitted_workloads_total counter
kueue_admitted_workloads_total{cluster_queue="a"} 7
# HELP kueue_cluster_queue_lending_limit The limit {of} a queue
# TYPE kueue_cluster_queue_lending_limit gauge
kueue_cluster_queue_lending_limit{cluster_queue="a",cohort="",custom_team="x=\"y\"} 1",replica_role="leader"} +Inf
kueue_cluster_queue_lending_limit{cluster_queue="a",replica_role="follower"} 3
# TYPE kueue_local_queue_pending_workloads gauge
kueue_local_queue_pending_workloads{name="b",namespace="team",status="active"} 2
# TYPE workqueue_longest_running_processor_seconds gauge
workqueue_longest_running_processor_seconds{controller="job",name="job"} 41.5
workqueue_longest_running_processor_seconds{controller="pod",name="pod"} 0
"#;
    let Metrics { queues, busy_ms } = Metrics::parse(text);
    let lines = queues
        .iter()
        .flat_map(|(id, all)| all.iter().map(move |it| format!("{id} {it} {}", it.number())));
    let wanted = [
        r#"ClusterQueue/a kueue_cluster_queue_lending_limit{custom_team="x=\"y\"} 1"} inf"#,
        r#"LocalQueue/team/b kueue_local_queue_pending_workloads{status="active"} 2"#,
    ];
    assert_eq!(Vec::from_iter(lines), wanted);
    assert_eq!(busy_ms, [("job".into(), 41_500)].into());
}
