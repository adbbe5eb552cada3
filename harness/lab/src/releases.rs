//! The builds of a run, and what Helm has installed of them.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    path::Path,
    rc::Rc,
};

use anyhow::{Context, Result, bail};
use queueproof_api::{Kind, manager};
use queueproof_model::{
    object::Object,
    release::{Program, Release},
};
use queueproof_store::{Build, Store, Tools};
use serde_json::Value;

use crate::{
    helm::{Helm, Installation, KUEUE},
    repository::Repository,
    session::Session,
};

/// They are a megabyte of YAML, so a lab renders and parses each set once.
#[derive(Default)]
pub struct RenderedCrds {
    pub text: String,
    pub(crate) parsed: OnceCell<Vec<Value>>,
}

pub struct Releases {
    session: Rc<Session>,
    pub helm: Helm,
    pub repository: Repository,
    pub store: Store,
    pub builds: Vec<Build>,
    /// Kueue's own Helm release. A rehearsal has the user's.
    pub kueue: Cell<Installation>,
    /// What the names of its objects begin with.
    pub full_name: Cell<&'static str>,
    /// By release and namespace.
    pub(crate) rendered_crds: RefCell<BTreeMap<(String, &'static str), Rc<RenderedCrds>>>,
}

impl Releases {
    pub(crate) fn new(
        session: Rc<Session>,
        (store, tools): (Store, &Tools),
        builds: Vec<Build>,
        folder: &Path,
    ) -> Result<Self> {
        let helm = Helm {
            program: tools.path("helm")?.into(),
            access: session.cluster.access(),
            home: session.cluster.folder().join("helm"),
            log: folder.join("logs/helm.log"),
            api: session.api.clone(),
            masker: session.masker.clone(),
            answers: RefCell::default(),
        };
        let repository = Repository::new(session.clone());
        let (kueue, full_name) = (KUEUE.into(), KUEUE.name.into());
        let rendered_crds = RefCell::default();
        Ok(Self { session, helm, repository, store, builds, kueue, full_name, rendered_crds })
    }

    pub fn build(&self, release: &str) -> Result<&Build> {
        let build = self.builds.iter().find(|build| build.subject.wanted == release);
        build.with_context(|| format!("the scenario does not list release {release}"))
    }

    /// The row of the release table by which a release's build is judged.
    pub(crate) fn row(&self, release: &str) -> Result<&Release> {
        Ok(&self.build(release)?.subject.release)
    }

    /// The scenario's build of a program of which it has one.
    pub(crate) fn image_of(&self, program: Program) -> Result<&str> {
        let build = self.builds.iter().find(|it| it.subject.release.program == program);
        Ok(&build.with_context(|| format!("the scenario does not list {program}"))?.subject.image)
    }

    /// Waits until only the release's manager runs, and it leads and answers its webhooks.
    pub async fn until_serving(&self, namespace: &str, release: &str) -> Result<()> {
        let subject = &self.build(release)?.subject;
        let api = &self.session.api;
        let serves = async || {
            self.session.give_up_on_crash_loop(namespace).await?;
            let deployment =
                manager::deployment(api, namespace).await?.context("it has no Deployment")?;
            let pods = manager::rolled_out(api, &deployment, |it| subject.runs_in(it)).await?;
            manager::lease_of(api, namespace, &pods).await?;
            manager::answers(api, subject.release.api.stored_version("ResourceFlavor")).await
        };
        self.session.until(&format!("{} to serve", subject.short_name()), serves).await
    }

    pub async fn until_gone(&self, namespace: &str) -> Result<()> {
        let gone = async || match manager::pods(&self.session.api, namespace).await?.first() {
            Some(pod) => bail!("pod {} is still there", pod.name()),
            None => Ok(()),
        };
        self.session.until(&format!("the Kueue in {namespace} to stop"), gone).await
    }

    /// Kubernetes' aggregation controller writes these roles back as Helm deletes them. They then
    /// belong to no release, and the next install refuses to adopt them.
    pub async fn leftover_roles(&self) -> Result<Vec<Value>> {
        let (kind, mut leftovers) =
            (Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), Vec::new());
        for name in manager::AGGREGATED_ROLES {
            let role = self.session.api.find(&kind, "", name).await?;
            leftovers.extend(role.filter(|it| !it.has("aggregationRule")));
        }
        Ok(leftovers)
    }

    pub async fn remove_leftover_roles(&self) -> Result<()> {
        for role in self.leftover_roles().await? {
            self.session.api.delete(&role).await?;
        }
        Ok(())
    }
}
