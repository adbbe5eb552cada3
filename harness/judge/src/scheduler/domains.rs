//! The domains of a topology in which Workloads are placed.

use std::collections::BTreeSet;

use queueproof_model::{
    cause::Cause,
    quantity::Quantity,
    work::{self, Requests},
};

use crate::{
    state::cluster::Cluster,
    view::{Domain, Label, Labels, Node, Place, PodSpec, Workload, lowest_label},
};

/// What some pods take of a node, counting themselves.
pub(crate) fn footprint(pod: &PodSpec, count: i64) -> Requests {
    let each = pod.requests().clone().into_iter().chain([("pods".into(), Quantity::whole(1))]);
    each.map(|(resource, amount)| (resource, amount.scaled(count, 1))).collect()
}

/// Which domains a Workload's finished pods were in is not known, so a pod set that has some takes
/// no place for sure.
pub(crate) fn is_sure(place: &Place) -> bool {
    place.workload.reclaimed(&place.set.name) == 0
}

pub(crate) fn name_of(domain: &Domain) -> String {
    Vec::from_iter(domain.iter().map(|(_, value)| value.as_str())).join("/")
}

pub(crate) fn is_above_hosts(domain: &Domain) -> bool {
    domain.last().is_some_and(|(level, _)| level != "kubernetes.io/hostname")
}

fn is_inside(labels: &Labels, domain: &Domain) -> bool {
    domain.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub(crate) fn nodes_in<'a>(view: &'a Cluster, domain: &Domain) -> impl Iterator<Item = &'a Node> {
    view.nodes_with(&lowest_label(domain)).filter(|it| is_inside(it.labels(), domain))
}

fn lowest_labels(view: &Cluster, labels: &Labels) -> impl Iterator<Item = Label> {
    view.lowest_levels().map(|key| (key.clone(), labels.get(key).unwrap_or_default().into()))
}

/// The places in the domains that a node's labels, or a pod's selector, name.
pub(crate) fn places_at<'a>(view: &'a Cluster, labels: &Labels) -> impl Iterator<Item = Place<'a>> {
    let near = lowest_labels(view, labels).flat_map(|it| view.places_in(&it));
    near.filter(|it| is_inside(labels, it.domain))
}

pub(crate) fn overfull(view: &Cluster, workload: &Workload) -> Option<Cause> {
    workload.places().filter(is_sure).find_map(|own| {
        let nodes = Vec::from_iter(nodes_in(view, own.domain));
        let near = nodes.iter().flat_map(|it| lowest_labels(view, it.labels()));
        let near = BTreeSet::from_iter(near.chain([lowest_label(own.domain)]));
        let is_within = |other: &Place| {
            let mut inner = nodes_in(view, other.domain).peekable();
            other.domain == own.domain
                || inner.peek().is_some() && inner.all(|it| is_inside(it.labels(), own.domain))
        };
        let (mut used, asked) = (Requests::new(), footprint(own.set.pod(), 1));
        for other in near.iter().flat_map(|it| view.places_in(it)).filter(is_sure).filter(is_within)
        {
            work::add(&mut used, footprint(other.set.pod(), other.count));
        }
        used.retain(|resource, _| asked.contains_key(resource));
        used.into_iter().find_map(|(resource, assigned)| {
            let each = nodes.iter().filter_map(|it| it.status.allocatable.get(&resource));
            let (capacity, domain) = (each.copied().sum(), name_of(own.domain));
            // A node that does not say how many pods it takes is not judged by that.
            (assigned > capacity && (resource != "pods" || capacity > Quantity::ZERO))
                .then_some(Cause::DomainOverfull { domain, resource, assigned, capacity })
        })
    })
}
