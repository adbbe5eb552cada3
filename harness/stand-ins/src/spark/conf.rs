//! Spark's settings, and the pods that they describe.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::cluster::{entries, text};

#[derive(Clone, Default)]
pub(crate) struct Conf(pub(crate) BTreeMap<String, String>);

/// A size with a JVM suffix. A bare number is in mebibytes.
pub(crate) fn mebibytes(size: &str) -> Result<u64> {
    let lower = size.to_lowercase();
    let digits = lower.trim_end_matches(char::is_alphabetic);
    let number: u64 = digits.parse().with_context(|| format!("{size:?} is not a size"))?;
    Ok(match &lower[digits.len()..] {
        "k" | "kb" => number / 1024,
        "" | "m" | "mb" => number,
        "g" | "gb" => number * 1024,
        "t" | "tb" => number * 1024 * 1024,
        _ => bail!("{size:?} is not a size that Spark reads"),
    })
}

impl Conf {
    pub(crate) fn of(spark_conf: &Value) -> Self {
        Self(entries(spark_conf).map(|(key, it)| (key.clone(), text(it).into())).collect())
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.0.insert(key.into(), value.into());
    }

    pub(crate) fn is_on(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    /// With dynamic allocation, as many as a busy application gets.
    pub(crate) fn executors(&self) -> Result<u64> {
        if self.get("spark.kubernetes.driver.master").is_some_and(|it| it.starts_with("local")) {
            return Ok(0);
        }
        let most = self.get("spark.dynamicAllocation.maxExecutors");
        let most = most.filter(|_| self.is_on("spark.dynamicAllocation.enabled"));
        Ok(most.or(self.get("spark.executor.instances")).unwrap_or("2").parse()?)
    }

    pub(crate) fn requests(&self, role: &str) -> Result<Value> {
        let own = |name: &str| self.get(&format!("spark.{role}.{name}"));
        let language = self.get("spark.kubernetes.resource.type").unwrap_or("java");
        let heap = mebibytes(own("memory").unwrap_or("1g"))?;
        let factor =
            own("memoryOverheadFactor").or(self.get("spark.kubernetes.memoryOverheadFactor"));
        let factor: f64 =
            factor.unwrap_or(if language == "java" { "0.1" } else { "0.4" }).parse()?;
        let mut memory = heap
            + match own("memoryOverhead") {
                Some(overhead) => mebibytes(overhead)?,
                None => mebibytes(own("minMemoryOverhead").unwrap_or("384"))?
                    .max((heap as f64 * factor) as u64),
            };
        if role == "executor" && language == "python" {
            memory += mebibytes(own("pyspark.memory").unwrap_or("0"))?;
        }
        if role == "executor" && self.is_on("spark.memory.offHeap.enabled") {
            memory += mebibytes(self.get("spark.memory.offHeap.size").unwrap_or("0"))?;
        }
        let cpu = self.get(&format!("spark.kubernetes.{role}.request.cores")).or(own("cores"));
        Ok(json!({"cpu": cpu.unwrap_or("1"), "memory": format!("{memory}Mi")}))
    }

    fn under(&self, prefix: &str) -> Value {
        let settings = self.0.iter();
        settings.filter_map(|(key, it)| Some((key.strip_prefix(prefix)?, it.as_str()))).collect()
    }

    /// A pod of a role: its template, with these settings over it.
    pub(crate) fn pod(&self, role: &str, name: &str, mut pod: Value) -> Result<Value> {
        let own = |name: &str| format!("spark.kubernetes.{role}.{name}");
        let requests = self.requests(role)?;
        let mut container = pod["spec"]["containers"][0].clone();
        let sized = json!({
            "name": format!("spark-kubernetes-{role}"),
            "image": self.get(&own("container.image")).or(self.get("spark.kubernetes.container.image")),
            "resources": {"limits": {"cpu": self.get(&own("limit.cores")), "memory": requests["memory"]}, "requests": requests},
        });
        json_patch::merge(&mut container, &sized);
        let others = crate::cluster::items(&pod["spec"]["containers"]).skip(1).cloned();
        let containers = Value::from_iter([container].into_iter().chain(others));
        let account = self.get("spark.kubernetes.authenticate.driver.serviceAccountName");
        for layer in [
            json!({"metadata": {"labels": self.under(&own("label.")), "annotations": self.under(&own("annotation."))}}),
            json!({"spec": {"nodeSelector": self.under("spark.kubernetes.node.selector.")}}),
            json!({"spec": {"nodeSelector": self.under(&own("node.selector."))}}),
            json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {
                    "namespace": self.get("spark.kubernetes.namespace"),
                    "name": name,
                    "labels": {"spark-role": role, "spark-app-selector": self.get("spark.app.id")},
                },
                "spec": {"restartPolicy": "Never", "serviceAccountName": account, "containers": containers},
            }),
        ] {
            json_patch::merge(&mut pod, &layer);
        }
        Ok(pod)
    }
}
