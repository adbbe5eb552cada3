//! Argo CD, and the Applications by which it installs charts of the lab's repository.

use std::path::Path;

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use queueproof_api::Kind;
use queueproof_host::wait::Permanent;
use queueproof_model::{
    gitops::APPLICATION, installation::InstalledBy, object::Object, release::Program,
};
use serde_json::{Value, json};

use crate::{
    chart::KueueChart,
    helm::Installation,
    kueue::Kueue,
    lab::Lab,
    repository::ADDRESS,
    servers::{self, Server, open_crd},
};

const HOME: &str = "argocd";
const REDIS: &str = "argocd-redis.argocd.svc:6379";
const REPO_SERVER: &str = "argocd-repo-server.argocd.svc:8081";
const REFRESH: &str = "argocd.argoproj.io/refresh";

/// Argo CD's application controller and repo server in a cluster.
pub struct Argo<'a> {
    lab: &'a Lab,
}

fn settings() -> Vec<Value> {
    let named = |name: &str| json!({"namespace": HOME, "name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let anything = json!({
        "sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    // It signs the sessions of a web server that does not run.
    let key = json!({"server.secretkey": BASE64_STANDARD.encode("unused")});
    vec![
        open_crd(APPLICATION, "Application", "applications", json!({})),
        open_crd(APPLICATION, "AppProject", "appprojects", json!({})),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": named("argocd-cm")}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": named("argocd-secret"), "data": key}),
        json!({"apiVersion": APPLICATION, "kind": "AppProject", "metadata": named("default"), "spec": anything}),
    ]
}

impl<'a> Argo<'a> {
    /// The rows of the release table that a scenario with Argo CD must list.
    pub const RELEASES: [&'static str; 2] = ["argocd-3.4.3", "redis-8.8.0"];

    pub async fn install(lab: &'a Lab) -> Result<Self> {
        lab.step("install Argo CD").await?;
        lab.releases.repository.start(InstalledBy::ArgoCd).await?;
        let (image, redis) =
            (lab.releases.image_of(Program::ArgoCd)?, lab.releases.image_of(Program::Redis)?);
        let servers = [
            Server {
                name: "argocd-redis",
                image: redis,
                arguments: &["--save", "", "--protected-mode", "no"],
                port: Some(6379),
                ..Server::default()
            },
            Server {
                name: "argocd-repo-server",
                image,
                arguments: &["--redis", REDIS, "--disable-tls"],
                environment: &[
                    ("ARGOCD_BINARY_NAME", "argocd-repo-server"),
                    ("ARGOCD_GPG_ENABLED", "false"),
                ],
                port: Some(8081),
                calls: &[REDIS, ADDRESS],
            },
        ];
        servers::start(&lab.session, HOME, &settings(), &servers).await?;
        let controller = Server {
            name: "argocd-application-controller",
            image,
            arguments: &[
                "--redis",
                REDIS,
                "--repo-server",
                REPO_SERVER,
                "--repo-server-plaintext",
                "--app-resync=20",
                "--app-resync-jitter=0",
            ],
            environment: &[("ARGOCD_BINARY_NAME", "argocd-application-controller")],
            port: None,
            calls: &[REDIS, REPO_SERVER],
        };
        servers::start(&lab.session, HOME, &[], &[controller]).await.map(|()| Self { lab })
    }

    /// The one that is installed, if any.
    pub fn of(lab: &'a Lab) -> Option<Self> {
        (lab.releases.repository.reader.get() == Some(InstalledBy::ArgoCd)).then_some(Self { lab })
    }

    /// The Application of a release.
    pub async fn application(&self, of: Installation) -> Result<Value> {
        self.lab.api.get(&Kind::new(APPLICATION, "Application"), HOME, of.name).await
    }

    /// Makes or changes an Application that heals and prunes, as a commit would, and waits for its
    /// sync. `more` is merged into it.
    pub async fn sync(
        &self,
        to: Installation,
        chart: &Path,
        values: &Value,
        more: &Value,
    ) -> Result<()> {
        let (chart, version) = self.lab.releases.repository.publish(chart).await?;
        let helm = json!({"releaseName": to.name, "valuesObject": values});
        let mut application = json!({
            "apiVersion": APPLICATION, "kind": "Application",
            // It keeps the repository's index for minutes.
            "metadata": {"namespace": HOME, "name": to.name, "annotations": {REFRESH: "hard"}},
            "spec": {
                "project": "default",
                "source": {"repoURL": format!("http://{ADDRESS}"), "chart": chart, "targetRevision": version, "helm": helm},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": to.namespace},
                // Kueue's CRDs are too large for a client-side apply.
                "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true", "ServerSideApply=true"]},
            },
        });
        json_patch::merge(&mut application, more);
        servers::apply(&self.lab.session, &[application]).await?;
        self.until_synced(to).await
    }

    /// The same for upstream's chart of Kueue, with its CRDs. It waits until the manager leads.
    pub async fn sync_kueue(&self, kueue: &Kueue, more: &Value) -> Result<()> {
        let (lab, to) = (self.lab, self.lab.releases.kueue.get());
        let chart = KueueChart::published(lab, &kueue.release)?;
        self.sync(to, &chart.folder, &kueue.values_for(lab, &chart)?, more).await?;
        lab.releases.until_serving(to.namespace, &kueue.release).await
    }

    async fn until_synced(&self, of: Installation) -> Result<()> {
        let is_synced = async || {
            let own = self.application(of).await?;
            let (version, operation) =
                (own.at("spec.source.targetRevision"), own.at("status.operationState"));
            let said = own.list("status.conditions").first().unwrap_or(operation).text("message");
            let is_current = operation.at("syncResult.revision") == version;
            // One attempt may fail on a webhook that is not there yet.
            let has_failed =
                operation["retryCount"].as_u64() > Some(1) || operation["phase"] == "Failed";
            ensure!(!(is_current && has_failed), Permanent(said.into()));
            let status = own.text("status.sync.status");
            let is_done = is_current && operation["phase"] == "Succeeded" && status == "Synced";
            ensure!(is_done && own.annotation(REFRESH).is_none(), "it is {status}: {said}");
            Ok(())
        };
        self.lab.session.until(&format!("Argo CD to sync {}", of.name), is_synced).await
    }

    /// Has an Application compared with the cluster anew, and returns it then.
    pub async fn refresh(&self, of: Installation) -> Result<Value> {
        let ask = json!({"metadata": {"annotations": {REFRESH: "hard"}}});
        self.lab.api.merge(&self.application(of).await?, ask).await?;
        let is_done = async || {
            let own = self.application(of).await?;
            ensure!(own.annotation(REFRESH).is_none(), "it is being compared");
            Ok(own)
        };
        self.lab.session.until("Argo CD to refresh", is_done).await
    }

    /// Deletes an Application, with whatever finalizers it has.
    pub async fn delete(&self, of: Installation) -> Result<()> {
        self.lab.step(&format!("delete the Application {}", of.name)).await?;
        self.lab.api.delete_with(&self.application(of).await?, json!({})).await
    }
}
