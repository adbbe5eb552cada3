use std::{env, time::Duration};

use queueproof_cluster::script_sandbox::ScriptSandbox;
use queueproof_judge::Verdict;
use rstest::rstest;

use super::*;
use crate::{Scenario, Settings, Subjects};

const STORED: &str = "kind: CustomResourceDefinition
about: {image: staging/kueue:main, periodSeconds: 10
---
kind: Deployment
spec:
  template:
    spec:
      containers:
      - name: manager
        image: staging/kueue:main
        imagePullPolicy: Always
        readinessProbe:
          initialDelaySeconds: 5
          periodSeconds: 10
        livenessProbe:
          periodSeconds: 20
---
kind: Service
";

#[test]
fn only_the_managers_own_lines_change_and_no_crd_is_parsed() {
    let expected = STORED
        .replace("  image: staging/kueue:main", "  image: own/kueue:v1")
        .replace("Always", "IfNotPresent")
        .replace("5\n          periodSeconds: 10", "1\n          periodSeconds: 1");
    assert_eq!(running(STORED, "own/kueue:v1").unwrap(), expected);
}

#[test]
fn a_deployment_in_another_layout_is_edited_too_and_its_sidecar_is_not() {
    let stored = "kind: Deployment
spec: {template: {spec: {containers: [{name: side, image: a}, {name: manager, image: a}]}}}
---
kind: Service";
    let objects: Vec<Value> = yaml::parse_all(&running(stored, "b").unwrap()).unwrap();
    let manager = json!({"name": "manager", "image": "b", "imagePullPolicy": "IfNotPresent"});
    let containers = objects[0].list("spec.template.spec.containers");
    assert_eq!(containers, [json!({"name": "side", "image": "a"}), manager]);
    assert_eq!(objects[1].kind(), "Service");
}

#[test]
fn a_rendered_chart_gets_its_namespace_and_loses_helms_labels() {
    let rendered = "---
# Source: kueue/templates/a.yaml
kind: Service
metadata:
  labels:
    helm.sh/chart: kueue-1.0.0
    app.kubernetes.io/managed-by: Helm
    own: kept
---
kind: RoleBinding
metadata: {namespace: kube-system}
---
kind: ClusterRole
";
    let objects: Vec<Value> = yaml::parse_all(&without_helm(rendered).unwrap()).unwrap();
    let expected = [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kueue-system"}}),
        json!({"kind": "Service", "metadata": {"namespace": "kueue-system", "labels": {"own": "kept"}}}),
        json!({"kind": "RoleBinding", "metadata": {"namespace": "kube-system"}}),
        json!({"kind": "ClusterRole"}),
    ];
    assert_eq!(objects, expected);
}

/// Returns the script's output. The store's tools come first on its `PATH`.
async fn run_in_sandbox(lab: &Lab, served: &Served, script: &str) -> Result<String> {
    let sources = Settings::default().sources();
    let tools = lab.releases.store.tools(&["bwrap", "helm", "kubectl"], &sources).await?;
    let folders = ["helm", "kubectl"].map(|it| tools.path(it).unwrap().parent().unwrap());
    let path = folders.into_iter().chain(["/usr/bin", "/bin"].map(Path::new));
    let (scratch, kubeconfig) = (lab.session.scratch_folder()?, lab.releases.helm.access.alone()?);
    let [file, log, config] = ["script", "log", "kubeconfig"].map(|it| scratch.join(it));
    fs::write(&file, script)?;
    fs::write(&config, &kubeconfig)?;
    let kubeconfig: Value = serde_json::from_str(&kubeconfig)?;
    let server = kubeconfig["clusters"][0].text("cluster.server").trim_start_matches("https://");
    let sandbox = ScriptSandbox {
        bubblewrap: tools.path("bwrap")?,
        scratch: &scratch,
        hidden: Vec::new(),
        variables: vec![
            ("PATH".into(), env::join_paths(path)?.into()),
            ("KUBECONFIG".into(), config),
        ],
        allowed: vec![server.parse().unwrap()],
        served: served.clone(),
    };
    let ending = sandbox.run(&file, &log, Duration::from_secs(180)).await?;
    let log = fs::read_to_string(log)?;
    assert!(ending.status.is_some_and(|it| it.success()), "{log}");
    assert_eq!((ending.blocked, ending.unserved), (vec![], vec![]));
    Ok(log)
}

#[rstest]
#[case::helm(
    "helm install kueue oci://registry.k8s.io/kueue/charts/kueue --version 0.18.1 -n kueue-system --create-namespace",
    "helm upgrade kueue https://github.com/kubernetes-sigs/kueue/releases/download/v0.19.2/kueue-0.19.2.tgz -n kueue-system && helm list -A",
    "kueue-0.19.2"
)]
#[case::kubectl(
    "kubectl apply --server-side -f https://github.com/kubernetes-sigs/kueue/releases/download/v0.18.1/manifests.yaml",
    "kubectl apply --server-side -f https://github.com/kubernetes-sigs/kueue/releases/download/v0.19.2/manifests.yaml",
    "deployment.apps/kueue-controller-manager serverside-applied"
)]
#[tokio::test]
async fn upstreams_addresses_install_and_upgrade_the_stand_in(
    #[case] install: &'static str,
    #[case] upgrade: &'static str,
    #[case] words: &'static str,
) {
    let settings = Settings { subjects: Subjects::StandIns, ..Settings::default() };
    let story = async move |lab: &Lab| {
        let served = publish(lab, &lab.session.scratch_folder()?).await?;
        assert!(are_from_charts(lab));
        run_in_sandbox(lab, &served, install).await?;
        lab.releases.until_serving(KUEUE.namespace, "0.18.1").await?;
        lab.checkpoint("before", "0.18.1").await?;
        let log = run_in_sandbox(lab, &served, upgrade).await?;
        assert!(log.contains(words), "{log}");
        lab.releases.until_serving(KUEUE.namespace, "0.19.2").await?;
        lab.checkpoint("after", "0.19.2").await
    };
    let scenario = Scenario::new("published", "", &["0.18.1", "0.19.2"], story);
    let folder = tempfile::tempdir().unwrap();
    let report = scenario.run(&settings, folder.path()).await.unwrap();
    assert_eq!(report.verdict, Verdict::Pass, "{:#?} {:#?}", report.doubts, report.findings);
}
