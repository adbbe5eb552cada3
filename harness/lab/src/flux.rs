//! Flux, and the commits by which a release changes under it.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use queueproof_api::Kind;
use queueproof_host::wait::{self, Permanent};
use queueproof_model::{
    gitops::{HELM_RELEASE, NEVER_PRUNE, without_crds},
    installation::InstalledBy,
    object::Object,
    release::Program,
};
use serde_json::{Value, json};

use crate::{
    chart::KueueChart,
    helm::Installation,
    lab::Lab,
    repository::{ADDRESS, ARTIFACT, Repository},
    servers::{self, Server, open_crd},
};

const HOME: &str = "flux-system";
const SOURCES: &str = "source-controller.flux-system.svc:9090";
const SOURCE: &str = "source.toolkit.fluxcd.io";
const KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io/v1";
/// The Kustomization that applies the folder of this name, and prunes.
const ROOT: &str = "cluster";
/// Short, so that a scenario sees Flux undo what it would.
const INTERVAL: &str = "5s";
const KUEUE_CRDS: &str = "cluster/kueue-crds.yaml";

/// Flux in a cluster, reading the lab's repository.
pub struct Flux<'a> {
    lab: &'a Lab,
}

fn crds() -> Vec<Value> {
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "default": {"observedGeneration": -1}});
    let schema = json!({"subresources": {"status": {}}, "schema": {"openAPIV3Schema": {"properties": {"status": status}}}});
    let (stable, beta) = (format!("{SOURCE}/v1"), format!("{SOURCE}/v1beta2"));
    let kinds = [
        (HELM_RELEASE, "HelmRelease", "helmreleases"),
        (KUSTOMIZE, "Kustomization", "kustomizations"),
        (&stable, "HelmRepository", "helmrepositories"),
        (&stable, "HelmChart", "helmcharts"),
        (&stable, "GitRepository", "gitrepositories"),
        (&beta, "OCIRepository", "ocirepositories"),
        (&beta, "Bucket", "buckets"),
    ];
    kinds.map(|(version, kind, plural)| open_crd(version, kind, plural, schema.clone())).into()
}

/// One that applies the folder of its name, and prunes.
fn kustomization(name: &str) -> Value {
    let source = json!({"kind": "OCIRepository", "name": ARTIFACT});
    let spec =
        json!({"interval": "20s", "path": format!("./{name}"), "prune": true, "sourceRef": source});
    json!({"apiVersion": KUSTOMIZE, "kind": "Kustomization", "metadata": {"namespace": HOME, "name": name}, "spec": spec})
}

fn file_of(release: Installation) -> String {
    format!("{ROOT}/{}.yaml", release.name)
}

impl<'a> Flux<'a> {
    /// The rows of the release table that a scenario with Flux must list.
    pub const RELEASES: [&'static str; 3] = ["helm-1.0.1", "source-1.3.0", "kustomize-1.3.0"];

    /// From then on, the platform and Kueue are installed and upgraded by commits.
    pub async fn install(lab: &'a Lab) -> Result<Self> {
        lab.step("install Flux").await?;
        let flux = Self { lab };
        flux.repository().start(InstalledBy::Flux).await?;
        let server = |name, program, arguments| {
            let (environment, calls) = (&[("RUNTIME_NAMESPACE", HOME)], &[ADDRESS, SOURCES]);
            let image = lab.releases.image_of(program)?;
            anyhow::Ok(Server { name, image, arguments, environment, calls, port: None })
        };
        let storage = ["--storage-path=/tmp", "--storage-adv-addr", SOURCES];
        let source = server("source-controller", Program::SourceController, &storage[..])?;
        let address = json!({"namespace": HOME, "name": source.name});
        let service = json!({"selector": {"app": source.name}, "ports": [{"port": 9090, "targetPort": 9090}]});
        let service =
            json!({"apiVersion": "v1", "kind": "Service", "metadata": address, "spec": service});
        let hurry = ["--requeue-dependency=1s"];
        let servers = [
            Server { calls: &[ADDRESS], ..source },
            server("helm-controller", Program::HelmController, &[])?,
            server("kustomize-controller", Program::KustomizeController, &hurry)?,
        ];
        servers::start(&lab.session, HOME, &[crds(), vec![service]].concat(), &servers).await?;
        let spec = json!({
            "interval": "1s", "timeout": "60s", "provider": "generic", "insecure": true,
            "url": format!("oci://{ADDRESS}/{ARTIFACT}"), "ref": {"tag": "latest"},
        });
        let metadata = json!({"namespace": HOME, "name": ARTIFACT});
        let source = json!({"apiVersion": format!("{SOURCE}/v1beta2"), "kind": "OCIRepository", "metadata": metadata, "spec": spec});
        servers::apply(&lab.session, &[source, kustomization(ROOT)]).await?;
        Ok(flux)
    }

    /// The one that is installed, if any.
    pub fn of(lab: &'a Lab) -> Option<Self> {
        (lab.releases.repository.reader.get() == Some(InstalledBy::Flux)).then_some(Self { lab })
    }

    fn repository(&self) -> &Repository {
        &self.lab.releases.repository
    }

    /// With a time, a step only writes its files, and gives up if they are not committed by then.
    pub fn leave_commits_to_others(&self, patience: Option<Duration>) {
        self.repository().patience.set(patience);
    }

    /// Writes a file for the next commit. With no objects, it is removed.
    pub fn write(&self, path: &str, objects: Vec<Value>) {
        let mut files = self.repository().files.borrow_mut();
        files.insert(path.into(), objects);
        files.retain(|_, it| !it.is_empty());
    }

    /// Commits the files that are written, and waits until Flux has applied them.
    pub async fn commit(&self) -> Result<()> {
        let revision = self.repository().commit().await?;
        let is_applied = async || {
            for own in self.lab.api.list(&Kind::new(KUSTOMIZE, "Kustomization"), HOME).await? {
                let word = own.condition("Ready").map_or("nothing", |it| it.text("message"));
                let applied = own.text("status.lastAppliedRevision");
                ensure!(applied.ends_with(&revision), "{} says: {word}", own.id());
            }
            Ok(())
        };
        self.lab.session.until("Flux to apply the commit", is_applied).await
    }

    /// The HelmRelease of a release, as its file has it.
    pub fn written(&self, release: Installation) -> Option<Value> {
        self.repository().files.borrow().get(&file_of(release))?.last().cloned()
    }

    /// Writes a release's file: its Namespace, a HelmRepository, and a HelmRelease with `more` in its spec.
    pub async fn write_release(
        &self,
        to: Installation,
        chart: &Path,
        values: &Value,
        more: &Value,
    ) -> Result<()> {
        let (chart, version) = self.repository().publish(chart).await?;
        let metadata = json!({"namespace": to.namespace, "name": to.name});
        let source = json!({"kind": "HelmRepository", "name": to.name});
        let mut spec = json!({
            "interval": INTERVAL, "releaseName": to.name, "maxHistory": 0, "values": values,
            "chart": {"spec": {"chart": chart, "version": version, "reconcileStrategy": "ChartVersion", "sourceRef": source}},
            "install": {"disableOpenAPIValidation": true},
            // A step has its own, closer wait.
            "upgrade": {"disableOpenAPIValidation": true, "disableWait": true},
            // It would wait in vain for the ClusterRoles that Kubernetes writes back.
            "uninstall": {"disableWait": true},
        });
        json_patch::merge(&mut spec, more);
        let repository =
            json!({"interval": "1s", "timeout": "60s", "url": format!("http://{ADDRESS}")});
        self.write(&file_of(to), vec![
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": to.namespace}}),
            json!({"apiVersion": format!("{SOURCE}/v1"), "kind": "HelmRepository", "metadata": metadata, "spec": repository}),
            json!({"apiVersion": HELM_RELEASE, "kind": "HelmRelease", "metadata": metadata, "spec": spec}),
        ]);
        Ok(())
    }

    /// Writes a change to a release's HelmRelease, as a merge patch of its spec.
    pub fn edit_release(&self, release: Installation, change: &Value) -> Result<()> {
        let mut files = self.repository().files.borrow_mut();
        let own = files.get_mut(&file_of(release)).and_then(|it| it.last_mut());
        json_patch::merge(&mut own.context("it has no file")?["spec"], change);
        Ok(())
    }

    /// Writes Kueue's CRDs to a file of their own.
    pub fn write_crds(&self, mut crds: Vec<Value>, may_be_pruned: bool) {
        for crd in crds.iter_mut().filter(|_| !may_be_pruned) {
            crd["metadata"]["annotations"][NEVER_PRUNE.0] = json!(NEVER_PRUNE.1);
        }
        self.write(KUEUE_CRDS, crds);
    }

    /// Writes queue objects to a Kustomization of their own, which prunes and comes after Kueue's.
    pub fn write_queues(&self, objects: Vec<Value>) {
        let mut own = kustomization("queues");
        own["spec"]["dependsOn"] = json!([{"name": ROOT}]);
        self.write(&format!("{ROOT}/queues.yaml"), vec![own]);
        self.write("queues/kueue-queues.yaml", objects);
    }

    /// Commits a release, and waits until Helm has deployed it.
    pub async fn release(
        &self,
        to: Installation,
        chart: &Path,
        values: &Value,
        more: &Value,
    ) -> Result<()> {
        self.write_release(to, chart, values, more).await?;
        self.commit_release(to).await
    }

    /// The same for upstream's chart of Kueue, with its CRDs in their own file and not in the release.
    pub async fn release_kueue(&self, release: &str, values: &Value) -> Result<()> {
        let to = self.lab.releases.kueue.get();
        self.write_crds(KueueChart::of(self.lab, release, to).await?.crds()?, false);
        let more = json!({"install": {"crds": "Skip"}, "upgrade": {"crds": "Skip"}, "postRenderers": without_crds()});
        self.release(to, &KueueChart::published(self.lab, release)?.folder, values, &more).await
    }

    /// Commits what is written, unless that is left to others, and waits for a release to follow.
    pub async fn commit_release(&self, release: Installation) -> Result<()> {
        let wanted = self.written(release).context("it has no file")?;
        let what = format!("Flux to deploy {}", file_of(release));
        let is_deployed = async || {
            let live = self.lab.api.get_again(&wanted).await?;
            let fields = ["spec.chart.spec.version", "spec.values", "spec.postRenderers"];
            ensure!(fields.iter().all(|it| live.at(it) == wanted.at(it)), "it is not committed");
            let is_current =
                |it: &&Value| it["observedGeneration"] == *live.at("metadata.generation");
            let current = |condition| live.condition(condition).filter(is_current);
            if let Some(failure) = current("Released").filter(|it| it["status"] == "False") {
                bail!(Permanent(failure.text("message").into()));
            }
            let ready = current("Ready").context("helm-controller has not seen it")?;
            ensure!(ready["status"] == "True", "{}", ready.text("message"));
            Ok(())
        };
        match self.repository().patience.get() {
            Some(patience) => wait::until(&what, patience, is_deployed).await,
            None => {
                self.commit().await?;
                self.lab.session.until(&what, is_deployed).await
            }
        }
    }
}
