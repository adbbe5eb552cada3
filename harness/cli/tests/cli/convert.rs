//! `convert`.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
};

use queueproof_model::{object::Object, yaml};
use rstest::rstest;
use serde_json::Value;

use crate::user::{Kept, User, assert_says};

const CONVERT: &str = "convert --offline --to 0.20";
const OLD: &str = "apiVersion: kueue.x-k8s.io/v1beta1 # é\nkind: ClusterQueue\nmetadata: {name: a}\nspec:\n  cohort: all\n";
const NEW: &str = "apiVersion: kueue.x-k8s.io/v1beta2 # é\nkind: ClusterQueue\nmetadata: {name: a}\nspec:\n  cohortName: all\n";
const VALUES: &str = "\
controllerManager:
  featureGates:
    - {name: PartialAdmission, enabled: false} # ours
managerConfig:
  controllerManagerConfigYaml: |-
    apiVersion: config.kueue.x-k8s.io/v1beta1
    kind: Configuration
    waitForPodsReady:
      enable: true # since the outage
      timeout: 10m
    fairSharing: {enable: false}
";

const EVERY_RENAMED_FIELD: &str = include_str!("inputs/every-renamed-field.yaml");

/// Returns the file afterwards, and what was printed.
#[track_caller]
fn written(text: &str, flags: &str, code: i32) -> (String, String) {
    let user = User::with_file("own.yaml", text);
    let printed = user.run(&format!("{CONVERT} own.yaml --write{flags}"), code);
    (user.read("own.yaml"), printed)
}

#[test]
fn the_diff_is_what_write_does_and_a_second_run_changes_nothing() {
    let (user, old) = (User::new(), EVERY_RENAMED_FIELD);
    user.write("own.yaml", old);
    let printed = user.run(&format!("{CONVERT} own.yaml"), 0);
    assert_says(&printed, "-  cohort: lab # not the company\n");
    assert_says(
        &printed,
        "+  cohortName: lab # not the company\n+  admissionChecksStrategy:\n+    admissionChecks:\n+    - name: budget # first\n",
    );
    assert_eq!(user.read("own.yaml"), old);

    let (new, _) = written(old, "", 0);
    let added = Vec::from_iter(printed.lines().filter_map(|it| it.strip_prefix('+')).skip(1));
    assert!(added.len() > 10 && added.iter().all(|it| new.lines().any(|own| own == *it)));
    let comments = |text: &str| {
        Vec::from_iter(text.lines().filter_map(|it| Some(it.split_once('#')?.1.to_owned())))
    };
    assert_eq!(comments(&new), comments(old));
    assert_says(&new, "data: {cohort: stays}");
    let (again, printed) = written(&new, "", 0);
    assert_eq!(again, new);
    assert_says(&printed, "No file is changed for Kueue 0.20.3.");
}

#[rstest]
#[case::windows(|it: &str| it.replace('\n', "\r\n").into())]
#[case::mixed(|it: &str| it.replacen("a}\n", "a}\r\n", 1).replace("spec:", "# b\r\n# c\nspec:").into())]
#[case::marked(|it: &str| format!("\u{feff}{it}").into())]
#[case::powershell(|it: &str| format!("\u{feff}{it}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::no_last_line_end(|it: &str| it.trim_end().into())]
fn a_file_keeps_its_form_its_mode_and_its_link(#[case] saved: fn(&str) -> Vec<u8>) {
    let user = User::with_file("real/own.yaml", saved(OLD));
    symlink("real/own.yaml", user.file("link.yaml")).unwrap();
    user.run(&format!("{CONVERT} link.yaml real --write"), 0);
    assert_eq!(fs::read(user.file("real/own.yaml")).unwrap(), saved(NEW));
    assert_eq!(user.file("real/own.yaml").metadata().unwrap().mode() & 0o777, 0o755);
    assert!(user.file("link.yaml").is_symlink());
}

#[rstest]
#[case::not_yaml(OLD.replace("all", "[all"), "0.20", "b.yaml:5")]
#[case::a_template(OLD.replace("all", "{{ .Values.cohort }}"), "0.20", "b.yaml:5: this is an unrendered template")]
#[case::a_field_of_another_version(OLD.replace("cohort", "cohortName"), "0.20", "b.yaml:5: v1beta1 has no spec.cohortName")]
#[case::checks_that_are_no_list(OLD.replace("cohort", "admissionChecks"), "0.20", "b.yaml:5: spec.admissionChecks must be a list")]
#[case::too_new(NEW.into(), "0.14.8", "b.yaml:1: Kueue 0.14.8 does not read v1beta2")]
#[case::an_anchor_in_other_use(OLD.replace("cohort: all", "admissionChecks: &a [x]\n  other: *a"), "0.20", "b.yaml:6: spec.other")]
fn bad_input_changes_no_file(#[case] text: String, #[case] to: &str, #[case] words: &str) {
    let (user, alpha) = (User::new(), "apiVersion: kueue.x-k8s.io/v1alpha1\nkind: Topology\n");
    user.write("a.yaml", alpha);
    user.write("b.yaml", text);
    assert_says(&user.run(&format!("convert --offline --to {to} a.yaml b.yaml --write"), 2), words);
    assert_eq!(user.read("a.yaml"), alpha);
}

#[test]
fn an_input_with_nothing_of_kueues_is_refused() {
    assert_says(&written("a: 1", "", 2).1, "the input has no object of kueue.x-k8s.io");
}

#[test]
fn a_kustomizations_patches_are_converted_or_named() {
    let old = "\
patches:
  - target: {group: kueue.x-k8s.io, version: v1beta1, kind: ClusterQueue}
    patch: |
      - {op: replace, path: /spec/cohort, value: other}
  - patch: |
      apiVersion: kueue.x-k8s.io/v1beta1
      kind: ClusterQueue
      metadata: {name: a}
      spec: {cohort: null}
";
    let (new, printed) = written(old, "", 1);
    assert_eq!(new, old.replace("v1beta1", "v1beta2").replace("cohort:", "cohortName:"));
    assert_says(&printed, "not converted: own.yaml:4: If this patch is for a ClusterQueue");
}

#[rstest]
#[case::a_target(
    "target: {version: v1beta1, kind: ClusterQueue}",
    "target: {version: v1beta2, kind: ClusterQueue}"
)]
#[case::a_generated_body(
    "generate: {apiVersion: kueue.x-k8s.io/v1beta1, kind: ClusterQueue, data: {spec: {cohort: a}}}",
    "generate: {apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, data: {spec: {cohortName: a}}}"
)]
#[case::a_cluster_by_its_profile(
    "{apiVersion: kueue.x-k8s.io/v1beta1, kind: MultiKueueCluster, spec: {kubeConfig: {location: ''}, clusterProfileRef: {name: p}}}",
    "{apiVersion: kueue.x-k8s.io/v1beta2, kind: MultiKueueCluster, spec: {clusterSource: {clusterProfileRef: {name: p}}}}"
)]
fn what_only_refers_to_an_object_is_converted_too(#[case] old: &str, #[case] new: &str) {
    assert_eq!(written(old, "", 0).0, new);
}

#[rstest]
#[case(
    "- {op: replace, path: /spec/flavorFungibility/whenCanBorrow, value: Borrow}",
    "but MayStopSearch"
)]
#[case("- {op: add, path: /spec, value: {cohort: a}}", "but spec.cohortName")]
#[case("- {op: add, path: /spec/admissionChecks/-, value: a}", "but spec.admissionChecksStrategy")]
#[case("fieldPaths: [spec.parent]", "but spec.parentName")]
#[case("{kind: ClusterQueue, spec: {cohort: a}}", "but spec.cohortName")]
#[case("args: [get, clusterqueues.v1beta1.kueue.x-k8s.io]", "This names v1beta1")]
#[case("{apiGroups: [kueue.x-k8s.io], apiVersions: [v1beta1]}", "Add v1beta2")]
fn what_cannot_be_converted_is_named(#[case] old: &str, #[case] words: &str) {
    let (new, printed) = written(old, "", 1);
    assert_eq!(new, old);
    assert_says(&printed, words);
}

#[test]
fn a_folders_template_with_nothing_to_convert_stops_nothing() {
    let user = User::new();
    user.write("all/job.yaml", "labels:\n  kueue.x-k8s.io/queue-name: {{ .Values.queue }}");
    user.write("all/queue.yaml", OLD);
    assert_says(&user.run(&format!("{CONVERT} all --write"), 0), "all/queue.yaml.");
}

#[test]
fn no_gate_is_put_in_the_file_of_a_manager_that_has_some_among_its_arguments() {
    let old = "apiVersion: config.kueue.x-k8s.io/v1beta1\n---\nargs: [--feature-gates=PartialAdmission=false]\n";
    let (new, printed) = written(old, " --from 0.12.2", 1);
    assert_eq!(new, old.replace("v1beta1", "v1beta2"));
    assert_says(
        &printed,
        "own.yaml sets the manager's gates too. Add DisableWaitForPodsReady=true there",
    );
    assert_eq!(written(&new, " --from 0.12.2", 3).0, new);
}

#[test]
fn a_configuration_that_no_manager_has_checked_does_not_pass() {
    let (new, printed) = written(VALUES, "", 3);
    assert_says(&new, "# since the outage\n      timeout: 10m\n      blockAdmission: true\n");
    assert!(!new.contains("fairSharing") && !new.contains("v1beta1"), "{new}");
    assert_says(&printed, "not checked: own.yaml:6: The manager of 0.12.2 and 0.20.3");
}

#[test]
fn a_setting_is_lost_only_if_that_is_accepted() {
    let old = format!(
        "{VALUES}    integrations: {{podOptions: {{podSelector: {{matchLabels: {{a: b}}}}}}}}\n"
    );
    let (new, printed) = written(&old, "", 1);
    assert_eq!(new, old);
    assert_says(&printed, "give --accept integrations.podOptions");
    assert!(!written(&old, " --accept integrations.podOptions", 3).0.contains("podOptions"));
}

#[test]
#[ignore = "needs Kueue"]
fn a_configuration_keeps_its_behaviour_on_real_kueue() {
    let user = User::with_file("on.yaml", VALUES);
    user.write("off.yaml", VALUES.replace("enable: true", "enable: false"));
    let convert = "queueproof convert on.yaml off.yaml --to 0.20 --write";
    user.run_shell(convert, 0);
    assert_says(&user.read("on.yaml"), "recoveryTimeout: 0s");
    let gate = "# ours\n    - enabled: true\n      name: DisableWaitForPodsReady\n";
    assert_says(&user.read("off.yaml"), gate);
    assert_says(&user.run_shell(convert, 0), "No file is changed");
}

/// Each object is read in both versions, and the one that `convert` makes must be the webhook's.
#[test]
#[ignore = "needs Kueue"]
fn objects_are_converted_as_the_webhook_does_on_real_kueue() {
    let Kept(user) = &Kept(User::new());
    user.write("own.yaml", EVERY_RENAMED_FIELD);
    let lines = r#"
cp examples/queues.yaml queues.yaml
queueproof convert queues.yaml --to 0.18.1 --write
queueproof rehearse queues.yaml --from 0.18.1 --script /bin/true --keep --out practice
. practice/rehearsal/logs/environment.sh
kubectl apply -f own.yaml
kubectl wait workloads --all -n vision --for condition=Admitted --timeout 1m
kubectl wait clusterqueue/vision --for jsonpath=.status.admittedWorkloads=2 --timeout 1m
kubectl wait localqueue/main -n vision --for jsonpath=.status.admittedWorkloads=2 --timeout 1m
for version in v1beta1 v1beta2; do
  kinds=$(printf "%s.$version.kueue.x-k8s.io," admissionchecks clusterqueues cohorts localqueues multikueueclusters resourceflavors workloads)
  kubectl get "${kinds%,}" --all-namespaces --output yaml >$version.yaml
done
queueproof convert v1beta1.yaml own.yaml --to 0.18.1 --write
kubectl apply -f own.yaml --dry-run=server --validate=strict
"#;
    user.run_shell(lines, 0);
    let items = |name| yaml::parse::<Value>(&user.read(name)).unwrap().list("items").to_vec();
    let [converted, served] = ["v1beta1.yaml", "v1beta2.yaml"].map(items);
    assert_eq!((converted.len(), served.len()), (13, 13));
    for (own, webhooks) in converted.iter().zip(&served) {
        assert_eq!(own, webhooks, "{}", own.id());
    }
}
