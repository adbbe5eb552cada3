//! A quick `spark-submit`: it makes the same driver pod as Spark's, with no JVM.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{CONF_KEY, CONF_VOLUME, Conf, TEMPLATE_KEY, TEMPLATE_VOLUME};
use crate::cluster::{Cluster, items, namespace, reference_to};

/// Takes the arguments that the Kubeflow operator gives, and returns once the driver pod exists.
pub async fn submit(arguments: &[String]) -> Result<()> {
    let conf = parse(arguments);
    let template = |role| -> Result<Value> {
        let Some(file) = conf.get(&format!("spark.kubernetes.{role}.podTemplateFile")) else {
            return Ok(json!({}));
        };
        Ok(serde_saphyr::from_str(&std::fs::read_to_string(file).context(file.to_owned())?)?)
    };
    let (driver_template, executor_template) = (template("driver")?, template("executor")?);
    launch(&Cluster::connect()?, conf, driver_template, executor_template).await.map(drop)
}

/// The first word that is no option's value names the application's file, and so its language.
fn parse(arguments: &[String]) -> Conf {
    let (mut conf, mut words) = (Conf::default(), arguments.iter());
    while let Some(word) = words.next() {
        match word.as_str() {
            "--conf" => {
                let setting = words.next().and_then(|it| it.split_once('='));
                conf.0.extend(setting.map(|(key, value)| (key.into(), value.into())));
            }
            "--load-spark-defaults" => {}
            option if option.starts_with("--") => drop(words.next()),
            file => {
                let language =
                    [(".py", "python"), (".R", "r")].into_iter().find(|it| file.ends_with(it.0));
                conf.set("spark.kubernetes.resource.type", language.map_or("java", |it| it.1));
                break;
            }
        }
    }
    conf
}

/// Makes the driver pod, and then the ConfigMaps that it owns.
pub(crate) async fn launch(
    cluster: &Cluster,
    mut conf: Conf,
    driver_template: Value,
    executor_template: Value,
) -> Result<Value> {
    let name =
        conf.get("spark.kubernetes.driver.pod.name").context("the driver has no name")?.to_owned();
    let id = format!("{:x}", jiff::Timestamp::now().as_microsecond());
    conf.set("spark.app.id", format!("spark-{id}"));
    conf.set("spark.kubernetes.driver.annotation.queueproof/quick-submit", "true");
    let mut properties = Vec::new();
    java_properties::write(&mut properties, &conf.0.clone().into_iter().collect())?;
    let files = [
        (CONF_VOLUME, CONF_KEY, String::from_utf8_lossy(&properties).into_owned()),
        (TEMPLATE_VOLUME, TEMPLATE_KEY, executor_template.to_string()),
    ];
    let map_name = |volume| format!("{volume}-{id}");
    let mut pod = conf.pod("driver", &name, driver_template)?;
    let volumes =
        files.iter().map(|(it, ..)| json!({"name": it, "configMap": {"name": map_name(*it)}}));
    pod["spec"]["volumes"] = items(&pod["spec"]["volumes"]).cloned().chain(volumes).collect();
    let driver = cluster.create(pod).await?;
    for (volume, key, content) in &files {
        let metadata = json!({"namespace": namespace(&driver), "name": map_name(volume), "ownerReferences": [reference_to(&driver, true)]});
        let map = json!({"kind": "ConfigMap", "metadata": metadata, "data": {*key: content}});
        cluster.create(map).await?;
    }
    Ok(driver)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_wins_and_the_application_keeps_its_own_arguments() {
        let line = "--name a.py --conf k=1 --conf k=a=b local:///job.py --conf k=3";
        let conf = parse(&Vec::from_iter(line.split(' ').map(String::from)));
        assert_eq!(conf.get("k"), Some("a=b"));
        assert_eq!(conf.get("spark.kubernetes.resource.type"), Some("python"));
    }
}
