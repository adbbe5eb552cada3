//! What a script finds at upstream's addresses, and what to say of those that it asked for in vain.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use queueproof_api::{Kind, manager};
use queueproof_cluster::script_sandbox::{Ending, Served};
use queueproof_lab::{Lab, published};
use queueproof_store::plain_manifests::{RELEASE_PAGES, UPSTREAM_CHART};

const MANIFESTS: &str = "/manifests.yaml";

pub(super) async fn served(lab: &Lab, folder: &Path) -> Result<Served> {
    let mut served = published::publish(lab, folder).await?;
    let by_helm = "app.kubernetes.io/managed-by%3DHelm";
    let deployments = lab.api.select(&Kind::deployment(), "", by_helm).await?;
    // A rendered chart would apply over a Helm release, where upstream's manifests are refused.
    if published::are_from_charts(lab) && deployments.iter().any(manager::is_manager) {
        served.files.retain(|url, _| !url.ends_with(MANIFESTS));
    }
    Ok(served)
}

/// What the sandbox kept from a script, if anything, and what would change that.
pub(super) fn blockade(
    Ending { blocked, unserved, .. }: &Ending,
    served: &Served,
) -> Option<String> {
    let mut clauses = Vec::from_iter((!blocked.is_empty()).then(|| {
        let flags = Vec::from_iter(blocked.iter().map(|it| format!("--allow-host {it}")));
        let (hosts, flags) = (blocked.join(", "), flags.join(" "));
        format!("its sandbox kept it from {hosts}; `{flags}` would let it through")
    }));
    let advice = BTreeSet::from_iter(unserved.iter().map(|it| advice(it, served)));
    if !unserved.is_empty() {
        let advice = Vec::from_iter(advice).join("; ");
        clauses.push(format!("its sandbox could not give it {} ({advice})", unserved.join(", ")));
    }
    (!clauses.is_empty()).then(|| clauses.join(", and "))
}

fn advice(address: &str, served: &Served) -> String {
    let place = address.split_once("://").map_or(address, |it| it.1);
    let Some((host, _)) = place.split_once('/') else {
        return "a program did not trust the sandbox's authority, which is in $SSL_CERT_FILE"
            .into();
    };
    let versions = served.charts.get(UPSTREAM_CHART).into_iter().flat_map(|it| it.keys());
    let versions = Vec::from_iter(versions.map(String::as_str));
    let on_page = address.strip_prefix(RELEASE_PAGES).and_then(|it| it.strip_prefix("/v"));
    let has_page = |it: &str| it.split('/').next().is_some_and(|it| versions.contains(&it));
    let is_chart = place.split([':', '@']).next() == Some(UPSTREAM_CHART);
    if on_page.is_some_and(|it| has_page(it) && it.ends_with(MANIFESTS)) {
        "a Kueue in the store lacks its plain manifests, which `queueproof artifacts fetch RELEASE` \
         or `artifacts add --manifests` stores"
            .into()
    } else if is_chart || on_page.is_some_and(|it| !has_page(it)) {
        let versions = versions.join(", ");
        // A report masks the path of an address, and with it the version that was asked for.
        let asked = on_page.map_or(place.split(':').nth(1), |it| it.split('/').next());
        let asked = asked.filter(|it| it.chars().all(|it| it.is_ascii_digit() || it == '.'));
        format!(
            "it has Kueue {versions}, and `queueproof artifacts fetch {}` adds another",
            asked.unwrap_or("RELEASE")
        )
    } else {
        format!("`--allow-host {host}` would let it through")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_that_is_missing_comes_with_its_own_remedy() {
        let mut served = Served::default();
        served.charts.insert(UPSTREAM_CHART.into(), [("0.18.1".into(), "file".into())].into());
        let said = |unserved: Vec<String>| {
            blockade(&Ending { status: None, blocked: Vec::new(), unserved }, &served)
        };
        assert_eq!(said(Vec::new()), None);
        for (address, remedy) in [
            (
                format!("oci://{UPSTREAM_CHART}:0.17.0"),
                "it has Kueue 0.18.1, and `queueproof artifacts fetch 0.17.0`",
            ),
            (format!("oci://{UPSTREAM_CHART}"), "it has Kueue 0.18.1, and"),
            (format!("{RELEASE_PAGES}/v0.17.0/manifests.yaml"), "it has Kueue 0.18.1, and"),
            (format!("{RELEASE_PAGES}/v0.18.1/manifests.yaml"), "lacks its plain manifests"),
            (format!("{RELEASE_PAGES}/v0.18.1/prometheus.yaml"), "`--allow-host github.com`"),
            (format!("oci://{UPSTREAM_CHART}-populator:0.18.1"), "`--allow-host registry.k8s.io`"),
            ("https://github.com".into(), "did not trust"),
        ] {
            let said = said(vec![address.clone()]).unwrap();
            assert!(said.contains(&address) && said.contains(remedy), "{said}");
        }
    }
}
