//! A scenario over time: its steps, its quota, and each Workload and pod.

use std::collections::BTreeMap;

use maud::{Markup, html};
use queueproof_judge::{
    Check, Finding, Report, Severity,
    timeline::{Lane, Series, State, Timeline},
};

use super::filter;

struct Axis(f64);

impl Axis {
    fn percent(&self, ms: u64) -> f64 {
        (100.0 * ms as f64 / self.0).min(100.0)
    }

    fn span(&self, from: u64, to: Option<u64>) -> String {
        let (left, right) = (self.percent(from), to.map_or(100.0, |it| self.percent(it)));
        format!("left:{left:.2}%;width:{:.2}%", right - left)
    }

    fn mark(&self, early: &Finding) -> Markup {
        html! { b.early style=(format!("left:{:.2}%", self.percent(early.ms))) title={ (early.object) " " (early.message) } {} }
    }
}

fn seconds(ms: u64) -> String {
    format!("{:.1} s", ms as f64 / 1000.0)
}

fn words(state: State) -> &'static str {
    match state {
        State::Waiting => "waiting",
        State::HoldsQuota => "holds-quota",
        State::Running => "running",
        State::Terminating => "terminating",
        State::Over => "over",
    }
}

/// A period lasts until the next, and one with no name is a gap.
type Periods = [(u64, Option<String>)];

fn named(periods: &Periods) -> impl Iterator<Item = (u64, Option<u64>, &String)> {
    let ends = periods.iter().skip(1).map(|it| Some(it.0)).chain([None]);
    periods.iter().zip(ends).filter_map(|((ms, name), end)| Some((*ms, end, name.as_ref()?)))
}

fn names(title: &str, periods: &Periods) -> Markup {
    html! { @if !periods.is_empty() {
        h4 { (title) }
        ol.step-names { @for (ms, _, name) in named(periods) { li { (name) " " small { (seconds(ms)) } } } }
    } }
}

fn periods(title: &str, periods: &Periods, axis: &Axis) -> Markup {
    html! { @if !periods.is_empty() {
        div.lane.steps {
            span { (title) }
            div { @for (index, (ms, end, name)) in named(periods).enumerate() {
                i style=(axis.span(ms, end)) title={ (seconds(ms)) ": " (name) } { em { (index + 1) } }
            } }
        }
    } }
}

fn gaps(title: &str, gaps: &[(u64, Option<u64>)], axis: &Axis) -> Markup {
    html! { @if !gaps.is_empty() {
        div.lane {
            span { (title) }
            div { @for (from, to) in gaps {
                i.terminating style=(axis.span(*from, *to)) title={ "for " (seconds(to.unwrap_or(axis.0 as u64).saturating_sub(*from))) " from " (seconds(*from)) } {}
            } }
        }
    } }
}

/// One cluster's part of the timeline.
struct Cluster<'a> {
    /// What follows the name of each of its rows. It is empty but for a worker of a fleet.
    place: String,
    timeline: &'a Timeline,
    /// The early releases, by their Workloads.
    early: BTreeMap<&'a str, Vec<&'a Finding>>,
}

impl<'a> Cluster<'a> {
    fn new(report: &'a Report, worker: Option<&str>, timeline: &'a Timeline) -> Self {
        let mut early = BTreeMap::<&str, Vec<&Finding>>::new();
        let own = report.findings.iter().filter(|it| it.worker.as_deref() == worker);
        for finding in
            own.filter(|it| it.check == Check::ReleasedAfterPods && it.severity != Severity::Note)
        {
            early.entry(&finding.object).or_default().push(finding);
        }
        Self { place: worker.map(|it| format!(" on {it}")).unwrap_or_default(), timeline, early }
    }

    fn marks(&self, lane: &Lane, axis: &Axis) -> Markup {
        html! { @for it in self.early.get(lane.object.as_str()).into_iter().flatten() { (axis.mark(it)) } }
    }

    fn manager_rows(&self, axis: &Axis) -> Markup {
        let Self { place, timeline, .. } = self;
        html! {
            (periods(&format!("steps of the upgrade{place}"), &timeline.upgrade_steps, axis))
            (periods(&format!("leaders{place}"), &timeline.leaders, axis))
            (gaps(&format!("no manager is ready{place}"), &timeline.outages, axis))
            (gaps(&format!("the link is cut{place}"), &timeline.cuts, axis))
        }
    }

    fn quota_rows(&self, axis: &Axis) -> Markup {
        let lanes = self.timeline.lanes.iter();
        let marked = Vec::from_iter(lanes.filter(|it| self.early.contains_key(it.object.as_str())));
        let mut quotas = Vec::from_iter(&self.timeline.quotas);
        quotas.sort_by_key(|it| (it.resource == "memory", &it.queue));
        html! { @for series in quotas {
            div.row.lane.quota {
                span { "ClusterQueue/" (series.queue) (self.place) br; (summary(series)) }
                div { (chart(series, axis)) @for it in marked.iter().filter(|it| it.queue == series.queue) { (self.marks(it, axis)) } }
            }
        } }
    }

    fn row(&self, lane: &Lane, axis: &Axis) -> Markup {
        html! { div.row.lane {
            span.pod[lane.object.starts_with("Pod/")] title={ (lane.object) (self.place) } { (lane.object) (self.place) u hidden { " " (lane.job) " " (lane.queue) } }
            div {
                @for (index, (ms, state)) in lane.states.iter().enumerate().filter(|(_, (_, state))| *state != State::Over) {
                    i class=(words(*state)) style=(axis.span(*ms, lane.states.get(index + 1).map(|it| it.0))) title={ (words(*state)) " from " (seconds(*ms)) } {}
                }
                (self.marks(lane, axis))
            }
        } }
    }
}

pub(super) fn section(report: &Report) -> Markup {
    let (timeline, axis) = (&report.timeline, Axis((report.seconds * 1000.0).max(1.0)));
    let workers = timeline.workers.iter().map(|(name, it)| Cluster::new(report, Some(name), it));
    let clusters =
        Vec::from_iter([Cluster::new(report, None, timeline)].into_iter().chain(workers));
    let lanes = clusters.iter().flat_map(|own| own.timeline.lanes.iter().map(move |it| (own, it)));
    let mut lanes = Vec::from_iter(lanes);
    lanes.sort_by_key(|(cluster, it)| (&it.job, &cluster.place, it.object.starts_with("Pod/")));
    let steps = Vec::from_iter(timeline.steps.iter().map(|(ms, name)| (*ms, Some(name.clone()))));
    html! {
        section {
            h3 { "Timeline" } (filter("queue, job, Workload or pod"))
            p.legend {
                @for state in [State::Waiting, State::HoldsQuota, State::Running, State::Terminating] { i class=(words(state)) {} (words(state).replace('-', " ")) }
                i.early {} "early release" i.limit {} "the most that the queue may use"
            }
            ol.step-names { @for (ms, name) in &timeline.steps { li { (name) " " small { (seconds(*ms)) } } } }
            @for Cluster { place, timeline, .. } in &clusters {
                (names(&format!("Steps of the upgrade{place}"), &timeline.upgrade_steps))
                (names(&format!("Leaders{place}"), &timeline.leaders))
            }
            div.scroll {
                (periods(&format!("steps, over {}", seconds(axis.0 as u64)), &steps, &axis))
                @for it in &clusters { (it.manager_rows(&axis)) }
                @for it in &clusters { (it.quota_rows(&axis)) }
                @for (cluster, lane) in lanes { (cluster.row(lane, &axis)) }
            }
            @if timeline.is_cut { p { "The history is longer than what is drawn." } }
        }
    }
}

fn peaks(series: &Series) -> (f64, f64) {
    series.points.iter().fold((0.0, 0.0), |(used, limit), it| (it.1.max(used), it.2.max(limit)))
}

fn summary(series: &Series) -> String {
    let is_in_bytes = ["memory", "ephemeral-storage"].contains(&series.resource.as_str());
    let (size, unit) = if is_in_bytes { (f64::from(1 << 30), "Gi") } else { (1.0, "") };
    let (used, limit) = peaks(series);
    let [used, limit] = [used, limit].map(|it| (it / size * 100.0).round() / 100.0);
    format!("{} of {}: up to {used}{unit} of {limit}{unit}", series.resource, series.flavor)
}

fn chart(series: &Series, axis: &Axis) -> Markup {
    let (used, limit) = peaks(series);
    let height = |amount: f64| 100.0 - 92.0 * amount / used.max(limit).max(f64::MIN_POSITIVE);
    let stairs = |amount: fn(&(u64, f64, f64)) -> f64| {
        String::from_iter(
            series
                .points
                .iter()
                .map(|it| format!("H{:.2}V{:.1}", axis.percent(it.0), height(amount(it)))),
        )
    };
    let first = series.points.first().copied().unwrap_or_default();
    html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" {
            path.used d={ "M0 100" (stairs(|it| it.1)) "H100V100Z" } {}
            path.limit d={ (format!("M0 {:.1}", height(first.2))) (stairs(|it| it.2)) "H100" } {}
        }
    }
}
