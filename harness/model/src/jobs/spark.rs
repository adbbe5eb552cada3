//! The harness's own Spark arithmetic: what a job's pods ask for, and what a release charges.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    object::Object,
    quantity::Quantity,
    work::{Requests, container_requests},
};

pub const KUBEFLOW_GROUP: &str = "sparkoperator.k8s.io";
pub const APACHE_GROUP: &str = "spark.apache.org";
const MEBIBYTE: i64 = 1 << 20;
const LEAST_OVERHEAD: i64 = 384;
pub const RESERVE_MAX: &str = "spark.operator/kueue-reserve-max-executors";

/// How a release of Kueue charges Kubeflow's applications.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SparkArithmetic {
    /// `coreRequest` and `memory`, or else their limits, and nothing more.
    AsWritten,
    /// With `cores`, the overheads and `sparkConf`, as Spark itself sizes its pods.
    AsSparkAsks,
}

/// The pods of one role. Sidecars and GPUs are charged as for any pod, so only the CPU and memory
/// of Spark's own container are here.
#[derive(Debug, PartialEq)]
pub struct Role {
    pub name: &'static str,
    pub count: i64,
    pub each: Requests,
}

fn role(name: &'static str, count: i64, cpu: Quantity, memory: Quantity) -> Role {
    Role { name, count, each: [("cpu".into(), cpu), ("memory".into(), memory)].into() }
}

/// The CPU and memory of Spark's own container, in a pod or a template of the role.
pub fn own_container(pod_spec: &Value, role: &str) -> Requests {
    let containers = pod_spec.list("containers");
    let own = containers.iter().find(|it| it.text("name").ends_with(role)).or(containers.first());
    let requests = own.map(container_requests).unwrap_or_default();
    ["cpu", "memory"]
        .map(|it| (it.to_owned(), requests.get(it).copied().unwrap_or_default()))
        .into()
}

/// What Spark makes of a job, unless it is no Spark job or has a size that Spark cannot read.
pub fn asked(job: &Value) -> Option<Vec<Role>> {
    let settings = SparkConf(job);
    match (job.group(), job.kind()) {
        (APACHE_GROUP, "SparkCluster") => cluster(job),
        (APACHE_GROUP | KUBEFLOW_GROUP, "SparkApplication") => Some(vec![
            settings.role("driver", 1, true)?,
            settings.role("executor", settings.executors()?, true)?,
        ]),
        _ => None,
    }
}

/// What the job's Workload must say. The arithmetic is Kueue's, so it bears on Kubeflow's only.
pub fn charged(job: &Value, arithmetic: Option<SparkArithmetic>) -> Option<Vec<Role>> {
    if job.group() != KUBEFLOW_GROUP {
        return asked(job);
    }
    let executors = job.at("spec.executor.instances").as_i64().unwrap_or(0);
    let one = |name, count| match arithmetic? {
        SparkArithmetic::AsSparkAsks => SparkConf(job).role(name, count, false),
        SparkArithmetic::AsWritten => as_written(&job["spec"][name], name, count),
    };
    Some(vec![one("driver", 1)?, one("executor", executors)?])
}

fn as_written(fields: &Value, name: &'static str, count: i64) -> Option<Role> {
    let first = |names: [&str; 2]| names.iter().find_map(|it| fields[it].as_str()).unwrap_or("0");
    let memory = first(["memory", "memoryLimit"]);
    let as_quantity = memory.parse().ok().filter(|_| memory.ends_with('i'));
    let memory = as_quantity.or_else(|| bytes(memory, 1).map(Quantity::whole))?;
    Some(role(name, count, first(["coreRequest", "coreLimit"]).parse().ok()?, memory))
}

/// A size as the JVM writes it, such as `512m` or `2gb`. `unit` is that of a bare number.
fn bytes(size: &str, unit: i64) -> Option<i64> {
    let size = size.trim().to_lowercase();
    let (number, suffix) =
        size.split_at(size.find(|c: char| !c.is_ascii_digit()).unwrap_or(size.len()));
    let unit = match suffix {
        "" => unit,
        "b" => 1,
        _ => {
            let prefix = suffix.strip_suffix('b').unwrap_or(suffix);
            1 << (10 * (1 + ["k", "m", "g", "t", "p"].iter().position(|it| *it == prefix)?))
        }
    };
    number.parse::<i64>().ok()?.checked_mul(unit)
}

fn mebibytes(size: &str) -> Option<i64> {
    Some(bytes(size, MEBIBYTE)? / MEBIBYTE)
}

fn in_mebibytes(parts: &[i64]) -> Quantity {
    parts.iter().map(|it| Quantity::whole(*it).scaled(MEBIBYTE, 1)).sum()
}

/// An application's settings. Kubeflow passes its own fields after `sparkConf`, so they win.
struct SparkConf<'a>(&'a Value);

impl SparkConf<'_> {
    fn conf(&self, key: &str) -> Option<String> {
        self.0["spec"]["sparkConf"][key].as_str().map(str::to_owned)
    }

    fn field(&self, path: &str) -> Option<String> {
        let value = self.0["spec"].at(path);
        value.as_str().map(str::to_owned).or(value.as_number().map(ToString::to_string))
    }

    fn is_on(&self, key: &str) -> bool {
        self.conf(key).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    fn is_python(&self) -> bool {
        self.0.text("spec.type") == "Python" || self.0.has("spec.pyFiles")
    }

    fn executors(&self) -> Option<i64> {
        if self.conf("spark.kubernetes.driver.master").is_some_and(|it| it.starts_with("local")) {
            return Some(0);
        }
        let reserves_max = self.is_on("spark.dynamicAllocation.enabled")
            && self.0["metadata"]["annotations"][RESERVE_MAX] == "true";
        let key = if reserves_max {
            "spark.dynamicAllocation.maxExecutors"
        } else {
            "spark.executor.instances"
        };
        self.field("executor.instances").or(self.conf(key)).map_or(Some(2), |it| it.parse().ok())
    }

    /// Spark 4 lets a job set the least overhead. Kueue follows Spark 3.5, which does not.
    fn role(&self, name: &'static str, count: i64, is_spark_4: bool) -> Option<Role> {
        let own = |setting: &str| {
            self.field(&format!("{name}.{setting}"))
                .or(self.conf(&format!("spark.{name}.{setting}")))
        };
        let cpu = self
            .field(&format!("{name}.coreRequest"))
            .or(self.conf(&format!("spark.kubernetes.{name}.request.cores")))
            .or(own("cores"));
        let size = |text: Option<String>, default| text.map_or(Some(default), |it| mebibytes(&it));
        let heap = size(own("memory"), 1024)?;
        let is_jvm =
            !self.is_python() && self.0.text("spec.type") != "R" && !self.0.has("spec.sparkRFiles");
        let factor = own("memoryOverheadFactor")
            .or(self.conf("spark.kubernetes.memoryOverheadFactor"))
            .or(self.field("memoryOverheadFactor"))
            .map_or(Some(if is_jvm { 0.1 } else { 0.4 }), |it| it.parse::<f64>().ok())?;
        let least = size(own("minMemoryOverhead").filter(|_| is_spark_4), LEAST_OVERHEAD)?;
        let overhead = size(own("memoryOverhead"), ((factor * heap as f64) as i64).max(least))?;
        let is_executor = name == "executor";
        let python = size(own("pyspark.memory").filter(|_| is_executor && self.is_python()), 0)?;
        let off_heap = self
            .conf("spark.memory.offHeap.size")
            .filter(|_| is_executor && self.is_on("spark.memory.offHeap.enabled"))
            .map_or(Some(0), |it| bytes(&it, 1))?;
        let memory = in_mebibytes(&[heap, overhead, python, off_heap / MEBIBYTE]);
        Some(role(name, count, cpu.as_deref().unwrap_or("1").parse().ok()?, memory))
    }
}

/// Environment variables are masked in the history, so a default that rests on one is unknown.
fn cluster(job: &Value) -> Option<Vec<Role>> {
    let one = |name: &'static str, count| {
        let pod = job["spec"][format!("{name}Spec")].at("statefulSetSpec.template.spec");
        let mut variables = pod.list("containers").iter().flat_map(|it| it.list("env"));
        let is_tuned = variables.any(|it| it.text("name").starts_with("SPARK_"));
        let stated = own_container(pod, name);
        let or = |resource: &str, default| {
            let own = Some(stated[resource]).filter(|it| *it > Quantity::ZERO);
            own.or((!is_tuned).then_some(default))
        };
        let daemon = in_mebibytes(&[1024, LEAST_OVERHEAD]);
        Some(role(name, count, or("cpu", Quantity::whole(1))?, or("memory", daemon)?))
    };
    let workers = job.at("spec.clusterTolerations.instanceConfig.initWorkers").as_i64();
    Some(vec![one("master", 1)?, one("worker", workers.unwrap_or(0))?])
}

/// What all the pods of these roles come to.
pub fn total(roles: &[Role], resource: &str) -> Quantity {
    roles.iter().filter_map(|it| Some(it.each.get(resource)?.scaled(it.count, 1))).sum()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn kubeflow(spec: Value) -> Value {
        json!({"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication", "spec": spec})
    }

    fn totals(roles: Option<Vec<Role>>) -> String {
        let roles = roles.unwrap();
        format!("{} {}", total(&roles, "cpu"), total(&roles, "memory"))
    }

    #[rstest]
    #[case::cores_only(
        json!({"driver": {"cores": 1, "memory": "512m"}, "executor": {"instances": 2, "cores": 1, "memory": "512m"}}),
        "0 1536Mi",
        "3 2688Mi"
    )]
    #[case::python_with_extras(
        json!({
            "type": "Python",
            "sparkConf": {"spark.executor.pyspark.memory": "512m", "spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"},
            "driver": {"coreRequest": "500m", "memory": "2g"},
            "executor": {"instances": 3, "cores": 2, "coreRequest": "1500m", "memory": "4g"},
        }),
        "5 14Gi",
        "5 24677Mi"
    )]
    #[case::factor_and_limit(
        json!({
            "memoryOverheadFactor": "0.2",
            "driver": {"cores": 1, "coreLimit": "1200m", "memory": "1g", "memoryOverhead": "512m"},
            "executor": {"instances": 4, "cores": 2, "memory": "8g"},
        }),
        "1200m 33Gi",
        "9 40856Mi"
    )]
    #[case::a_factor_of_zero_still_costs(
        json!({"memoryOverheadFactor": "0", "driver": {"memory": "1g"}, "executor": {"instances": 1, "memory": "1gb"}}),
        "0 2Gi",
        "2 2816Mi"
    )]
    fn each_arithmetic_gives_the_known_figures(
        #[case] spec: Value,
        #[case] as_written: &str,
        #[case] as_spark_asks: &str,
    ) {
        let job = kubeflow(spec);
        assert_eq!(totals(charged(&job, Some(SparkArithmetic::AsWritten))), as_written);
        assert_eq!(totals(charged(&job, Some(SparkArithmetic::AsSparkAsks))), as_spark_asks);
        assert_eq!(totals(asked(&job)), as_spark_asks);
    }

    #[rstest]
    #[case::executors(json!({"spark.executor.instances": "3"}), "4 5632Mi")]
    #[case::least_overhead(json!({"spark.driver.minMemoryOverhead": "1g", "spark.executor.instances": "0"}), "1 2Gi")]
    fn kueue_does_not_charge_what_only_spark_conf_sets(#[case] conf: Value, #[case] asks: &str) {
        let job = kubeflow(json!({"sparkConf": conf}));
        assert_eq!(totals(asked(&job)), asks);
        assert_eq!(totals(charged(&job, Some(SparkArithmetic::AsSparkAsks))), "1 1408Mi");
    }

    #[test]
    fn a_kubernetes_size_is_not_a_spark_size() {
        let job = kubeflow(json!({"driver": {"memory": "512Mi"}}));
        assert_eq!(asked(&job), None);
        assert_eq!(totals(charged(&job, Some(SparkArithmetic::AsWritten))), "0 512Mi");
    }

    #[test]
    fn a_cluster_asks_for_its_containers_or_the_defaults() {
        let worker =
            json!({"name": "worker", "resources": {"limits": {"cpu": "2", "memory": "5632Mi"}}});
        let job = json!({"apiVersion": "spark.apache.org/v1", "kind": "SparkCluster", "spec": {
            "clusterTolerations": {"instanceConfig": {"initWorkers": 3}},
            "workerSpec": {"statefulSetSpec": {"template": {"spec": {"containers": [worker]}}}},
        }});
        assert_eq!(totals(asked(&job)), "7 18304Mi");
    }
}
