//! What a running driver does about its executors.

use anyhow::Result;
use serde_json::{Value, json};

use super::{CONF_KEY, CONF_VOLUME, Conf, DELETES_EXECUTORS, TEMPLATE_KEY, TEMPLATE_VOLUME};
use crate::cluster::{items, name, namespace, reference_to, text};

/// A driver's plan, read from its volumes. Any `spark-submit` may have made them.
pub struct Driver {
    /// The pods that it makes when it starts.
    pub executors: Vec<Value>,
    /// Whether it deletes them when it ends.
    pub deletes_executors: bool,
}

impl Driver {
    /// The ConfigMaps that must exist before a pod can start, if it is a driver.
    pub fn config_maps(pod: &Value) -> Vec<&str> {
        let is_own = |it: &&Value| it["name"] == CONF_VOLUME || it["name"] == TEMPLATE_VOLUME;
        let own = items(&pod["spec"]["volumes"]).filter(is_own);
        own.map(|it| text(&it["configMap"]["name"])).collect()
    }

    /// `maps` are those that [`Self::config_maps`] names.
    pub fn of(pod: &Value, maps: &[&Value]) -> Result<Self> {
        let file = |key| maps.iter().find_map(|it| it["data"][key].as_str());
        let settings = java_properties::read(file(CONF_KEY).unwrap_or_default().as_bytes())?;
        let mut conf = Conf(settings.into_iter().collect());
        conf.set("spark.kubernetes.namespace", namespace(pod));
        let mut template: Value = serde_saphyr::from_str(file(TEMPLATE_KEY).unwrap_or("{}"))?;
        let mut driver = reference_to(pod, true);
        driver["blockOwnerDeletion"].take();
        let owners =
            items(&template["metadata"]["ownerReferences"]).cloned().chain([driver]).collect();
        template["metadata"]["ownerReferences"] = owners;
        // The UID keeps them apart from the executors of an earlier driver of the same name.
        let uid = text(&pod["metadata"]["uid"]);
        let prefix = format!("{}-{uid:.5}", name(pod).trim_end_matches("-driver"));
        let executor = |id: u64| {
            let mut pod = conf.pod("executor", &format!("{prefix}-exec-{id}"), template.clone())?;
            pod["metadata"]["labels"]["spark-exec-id"] = json!(id.to_string());
            Ok(pod)
        };
        Ok(Self {
            executors: (1..=conf.executors()?).map(executor).collect::<Result<_>>()?,
            deletes_executors: conf.get(DELETES_EXECUTORS) != Some("false"),
        })
    }
}
