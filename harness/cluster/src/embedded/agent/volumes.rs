//! A pod's volumes as folders. They follow their Secrets and ConfigMaps, because Kueue writes its
//! certificate to a Secret and then waits for the files.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use queueproof_api::Kind;
use queueproof_host::wait;
use queueproof_model::object::Object;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Pod, paths::folder_of, status::State};
use crate::job_pod::Reflector;

type Files = BTreeMap<String, Vec<u8>>;

/// Long enough for a kept cluster, as tokens are not renewed.
const TOKEN_SECONDS: u64 = 30 * 24 * 3600;
const TOKEN_DEADLINE: Duration = Duration::from_secs(120);
const VOLUMES: &str = "volumes";
const CURRENT: &str = "..data";

/// A Secret or ConfigMap that may yet be made.
#[derive(Debug, thiserror::Error)]
#[error("{0} does not exist")]
struct MissingSource(String);

pub(super) struct Volumes<'a> {
    pod: &'a Pod,
    folder: PathBuf,
    secrets: Reflector,
    config_maps: Reflector,
    token: Vec<u8>,
    written: BTreeMap<String, Files>,
    generation: u64,
}

/// The value that a `fieldRef` names.
pub(super) fn field_of<'a>(pod: &'a Value, source: &Value) -> Result<&'a str> {
    let value = pod.at(source.text("fieldRef.fieldPath")).as_str();
    value.with_context(|| format!("the node agent cannot supply {source}"))
}

/// Adds a container's mounts to bubblewrap's options.
pub(super) fn mount(bubblewrap: &mut Command, pod: &Value, container: &Value) -> Result<()> {
    let folder = std::path::absolute(folder_of(pod.uid()).join(VOLUMES))?;
    for mount in container.list("volumeMounts") {
        let mut source = folder.join(mount.text("name"));
        source.extend(Path::new(mount.text("subPath")));
        if !source.exists() {
            // A kubelet makes a missing `subPath` too.
            fs::create_dir_all(&source)?;
        }
        let is_scratch = |it: &Value| it["name"] == mount["name"] && it.has("emptyDir");
        let is_writable =
            mount["readOnly"] != true && pod.list("spec.volumes").iter().any(is_scratch);
        let flag = if is_writable { "--bind" } else { "--ro-bind" };
        bubblewrap.arg(flag).arg(source).arg(mount.text("mountPath"));
    }
    Ok(())
}

impl<'a> Volumes<'a> {
    pub(super) fn new(pod: &'a Pod) -> Self {
        Self {
            pod,
            folder: folder_of(pod.spec.uid()).join(VOLUMES),
            secrets: pod.agent.secrets.clone(),
            config_maps: pod.agent.config_maps.clone(),
            token: Vec::new(),
            written: BTreeMap::new(),
            generation: 0,
        }
    }

    /// Waits until every source exists, as a kubelet does.
    pub(super) async fn first_sync(&mut self) -> Result<()> {
        // The API server may be away, or may not yet know an account that was made with the pod.
        self.token =
            wait::until("a token", TOKEN_DEADLINE, async || self.request_token().await).await?;
        loop {
            match self.sync() {
                Err(error) if error.is::<MissingSource>() => {
                    let waiting =
                        State::Waiting { reason: "ContainerCreating", message: error.to_string() };
                    self.pod.report(&waiting, 0).await;
                    self.sources_changed().await;
                }
                outcome => return outcome,
            }
        }
    }

    /// A volume whose source has gone keeps its files.
    pub(super) async fn keep_in_sync(&mut self) -> Result<()> {
        loop {
            self.sources_changed().await;
            self.sync()
                .or_else(|error| if error.is::<MissingSource>() { Ok(()) } else { Err(error) })?;
        }
    }

    async fn sources_changed(&mut self) {
        tokio::select! {
            () = self.secrets.changed() => {}
            () = self.config_maps.changed() => {}
        }
    }

    async fn request_token(&self) -> Result<Vec<u8>> {
        let pod = &self.pod.spec;
        let account = pod.text("spec.serviceAccountName");
        let account = Kind::core("ServiceAccount").named(pod.namespace(), account);
        let request = json!({"spec": {
            "expirationSeconds": TOKEN_SECONDS,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid()},
        }});
        let granted = self.pod.agent.api.post_to(&account, "token", &request).await?;
        Ok(granted.text("status.token").into())
    }

    fn sync(&mut self) -> Result<()> {
        for volume in self.pod.spec.list("spec.volumes") {
            let name = volume.text("name");
            fs::create_dir_all(self.folder.join(name))?;
            if volume.has("emptyDir") {
                continue;
            }
            let files = self.files(volume)?;
            if self.written.get(name) != Some(&files) {
                self.generation += 1;
                swap_in(&self.folder.join(name), &files, self.generation)?;
                self.written.insert(name.into(), files);
            }
        }
        Ok(())
    }

    /// The files of a volume, or of one source of a projected volume.
    fn files(&self, source: &Value) -> Result<Files> {
        if let Some(projected) = source.get("projected") {
            let parts: Result<Vec<_>> =
                projected.list("sources").iter().map(|it| self.files(it)).collect();
            Ok(parts?.into_iter().flatten().collect())
        } else if let Some(token) = source.get("serviceAccountToken") {
            Ok([(token.text("path").into(), self.token.clone())].into())
        } else if let Some(fields) = source.get("downwardAPI") {
            let file = |item: &Value| {
                Ok((item.text("path").into(), field_of(&self.pod.spec, item)?.into()))
            };
            fields.list("items").iter().map(file).collect()
        } else if let Some(secret) = source.get("secret") {
            let decode = |value: &Value| Ok(serde_json::from_value::<ByteString>(value.clone())?.0);
            self.keys(&self.secrets, secret, decode)
        } else if let Some(map) = source.get("configMap") {
            self.keys(&self.config_maps, map, |value| Ok(value.as_str().unwrap_or_default().into()))
        } else {
            bail!("the node agent cannot mount {source}")
        }
    }

    fn keys(
        &self,
        objects: &Reflector,
        source: &Value,
        decode: impl Fn(&Value) -> Result<Vec<u8>>,
    ) -> Result<Files> {
        let name = source["secretName"].as_str().unwrap_or(source.text("name"));
        let Some(object) = objects.get(self.pod.spec.namespace(), name) else {
            ensure!(source["optional"] == true, MissingSource(name.into()));
            return Ok(Files::new());
        };
        let path_of = |key: &str| match source.list("items") {
            [] => Some(key.to_owned()),
            items => items.iter().find(|it| it["key"] == key).map(|it| it.text("path").to_owned()),
        };
        let chosen = object.entries("data").filter_map(|(key, value)| Some((path_of(key)?, value)));
        chosen.map(|(path, value)| Ok((path, decode(value)?))).collect()
    }
}

/// Replaces all the files at once, through links as a kubelet does, so that a certificate is never
/// read beside the wrong key.
fn swap_in(volume: &Path, files: &Files, generation: u64) -> Result<()> {
    let fresh = format!("..{generation}");
    fs::create_dir(volume.join(&fresh))?;
    for (path, content) in files {
        let path = volume.join(&fresh).join(path);
        fs::create_dir_all(path.parent().unwrap_or(volume))?;
        fs::write(path, content)?;
    }
    let previous = fs::read_link(volume.join(CURRENT));
    symlink(&fresh, volume.join("..next"))?;
    fs::rename(volume.join("..next"), volume.join(CURRENT))?;
    for top in files.keys().filter_map(|path| path.split('/').next()) {
        if !volume.join(top).is_symlink() {
            symlink(Path::new(CURRENT).join(top), volume.join(top))?;
        }
    }
    if let Ok(previous) = previous {
        fs::remove_dir_all(volume.join(previous))?;
    }
    Ok(())
}
