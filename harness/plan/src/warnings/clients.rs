//! What changes for the dashboards, scripts, controllers and people that use Kueue from outside.

use queueproof_model::object::Object;

use super::{
    rule::{Level, Note, Rule, WarningId, by_notes},
    upgrade::{Upgrade, among_the_settings, among_the_values, nothing_known},
};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: WarningId("metrics-change"),
        harm: "The labels or the values of metrics change, so queries silently match nothing or give other figures.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[
            on_metrics(
                &["0.14.0"],
                "The eviction metrics have the reason Deactivated with an underlying_cause, in place of reasons that begin with DeactivatedDueTo. Many metrics gain the label priority_class.",
            ),
            on_metrics(
                &["0.16.0"],
                "Nearly every metric gains the label replica_role, so a series ends when its pod begins or ceases to lead.",
            ),
            on_metrics(
                &["0.18.0"],
                "In the metric evicted_workloads_once_total, the label detailed_reason becomes underlying_cause.",
            ),
            on_metrics(
                &["0.18.1"],
                "The metrics of a borrowing or lending limit that is not set are +Inf, and no longer 0.",
            ),
        ],
    },
    Rule {
        id: WarningId("clients-break"),
        harm: "Scripts and controllers that use a name, a field or a Go interface of Kueue's stop working.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[
            on_scripts(
                &["0.15.0"],
                "A LocalQueue's status.flavors is deprecated, and v1beta2 does not have it.",
            ),
            on_scripts(&["0.16.0"], "The short name wl for Workloads is gone. The new one is kwl."),
            in_house(
                &["0.18.0"],
                "Integrations that are built on Kueue's Go packages must pass a client to several functions, and get their event recorder in another way.",
            ),
            in_house(
                &["0.19.0"],
                "Integrations that are built on Kueue's Go packages must pass a context to RestorePodSetsInfo.",
            ),
            in_house(
                &["0.20.0"],
                "Integrations that implement ComposableJob must return a LoadResult from Load.",
            ),
            on_scripts(
                &["0.20.0"],
                "A waiting Workload's condition and Events have reasons such as WaitingForQuota in place of Pending.",
            ),
        ],
    },
    Rule {
        id: WarningId("rights-change"),
        harm: "People can read more than before, or lose a view that they had.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[
            Note {
                since: &["0.18.0"],
                says: "Kueue's viewer roles become part of Kubernetes' view, edit and admin. Whoever may view a namespace can then read its Workloads, with their pod templates.",
                affects: |_| vec!["ClusterRole/view".into()],
                unseen: |_| None,
                advice: Some((
                    Level::Note,
                    "If those templates hold secrets, look at who has that role.",
                )),
            },
            Note {
                since: &["0.20.0"],
                says: "With authentication on, KueueViz shows a user only what that user may get, list and watch.",
                affects: |it| {
                    Vec::from_iter(it.turns_on("enableKueueViz").then(|| "KueueViz".into()))
                },
                unseen: |it| match it.cluster.installation.helm_release {
                    Some(_) => among_the_values(it),
                    None => Some("kubectl get deployments --all-namespaces | grep kueueviz"),
                },
                advice: Some((Level::Note, "Give its users those rights.")),
            },
        ],
    },
];

fn among_the_queries(_: &Upgrade) -> Option<&'static str> {
    Some("kubectl get prometheusrules,configmaps --all-namespaces --output yaml | grep kueue_")
}

const fn on_metrics(since: &'static [&'static str], says: &'static str) -> Note {
    Note {
        since,
        says,
        affects: |it| it.deployment_if(it.turns_on("enablePrometheus")),
        unseen: among_the_queries,
        advice: Some((Level::Note, "Mend the rules and dashboards that use these.")),
    }
}

fn among_the_scripts(_: &Upgrade) -> Option<&'static str> {
    Some("grep -rwE 'status.flavors|wl|QuotaReserved', where you keep your scripts")
}

const fn on_scripts(since: &'static [&'static str], says: &'static str) -> Note {
    Note { since, says, affects: nothing_known, unseen: among_the_scripts, advice: None }
}

const fn in_house(since: &'static [&'static str], says: &'static str) -> Note {
    Note {
        since,
        says,
        affects: |it| {
            let own = it.settings[0].config.list("integrations.externalFrameworks").iter();
            own.filter_map(|it| it.as_str().map(Into::into)).collect()
        },
        unseen: among_the_settings,
        advice: Some((
            Level::Note,
            "Change their controllers when you build them against the new release.",
        )),
    }
}
