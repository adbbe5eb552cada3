//! Picks from a manager's log the errors that name an object.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use queueproof_model::{
    history::Failure,
    jobs::{JOB_KINDS, POD_GROUP},
    object::{Object, ObjectId, kueue_kinds},
};
use serde_json::Value;

const ERROR: &[u8] = br#"{"level":"error""#;

/// How far each file has been read. A container that restarts writes on in the same one.
#[derive(Default)]
pub(super) struct Log(BTreeMap<PathBuf, u64>);

impl Log {
    /// The failures since the last call, one for each object and controller.
    pub(super) fn read_on(&mut self, file: PathBuf) -> Vec<Failure> {
        let (offset, mut errors) = (self.0.entry(file.clone()).or_default(), Vec::new());
        // What cannot be read now is read at the next call.
        let _ = read_errors(&file, offset, &mut errors);
        let (mut failures, mut tries) = (BTreeMap::<_, Failure>::new(), BTreeSet::new());
        for line in &errors {
            let Some(mut failure) = failure(line) else { continue };
            // A controller may log an error, and then return it to be logged again.
            let is_repeated = line["reconcileID"].as_str().is_some_and(|it| !tries.insert(it));
            let key = (failure.object.clone(), failure.controller.clone());
            failure.times = failures.get(&key).map_or(0, |it| it.times) + u64::from(!is_repeated);
            failures.insert(key, failure);
        }
        failures.into_values().collect()
    }
}

fn read_errors(file: &Path, offset: &mut u64, errors: &mut Vec<Value>) -> io::Result<()> {
    let (mut file, mut line) = (BufReader::new(File::open(file)?), Vec::new());
    file.seek(SeekFrom::Start(*offset))?;
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        *offset += line.len() as u64;
        if line.starts_with(ERROR) {
            errors.extend(serde_json::from_slice(&line).ok());
        }
        line.clear();
    }
    Ok(())
}

/// A controller's line has the request's `namespace` and `name`. The scheduler's has a `workload`.
fn failure(line: &Value) -> Option<Failure> {
    let controller = line["controller"].as_str().or(line["logger"].as_str())?.split('.').next()?;
    let object = match line["name"].as_str().filter(|_| line.has("reconcileID")) {
        Some(name) => reconciled(controller, line.text("namespace"), name),
        None => ObjectId::new(
            "Workload",
            line.text("workload.namespace"),
            line.at("workload.name").as_str()?,
        ),
    };
    let error = line["error"].as_str().unwrap_or(line.text("msg")).into();
    Some(Failure { object, controller: controller.into(), error, times: 1 })
}

/// A controller's name ends in the kind that it reconciles, as in `tas_resource_flavor_controller`.
fn reconciled(controller: &str, namespace: &str, name: &str) -> ObjectId {
    if let Some(namespace) = namespace.strip_prefix("group/") {
        return POD_GROUP.id(namespace, name);
    }
    let letters = controller.to_lowercase().replace(['-', '_'], "").replace("ungater", "workload");
    let letters = letters.trim_end_matches("controller").trim_end_matches("reconciler");
    let own = kueue_kinds().chain(["Node"]).map(|it| ObjectId::new(it, namespace, name));
    let known = own.chain(JOB_KINDS.iter().rev().map(|it| it.id(namespace, name)));
    let named = known.filter(|it| letters.ends_with(&it.kind.to_lowercase()));
    named.max_by_key(|it| it.kind.len()).unwrap_or_else(|| ObjectId::new("Object", namespace, name))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_controller_is_told_by_its_name_in_each_release() {
        for (controller, namespace, object) in [
            ("workload_controller", "team", "Workload/team/a"),
            ("workload-reconciler", "team", "Workload/team/a"),
            ("tas-topology-ungater", "team", "Workload/team/a"),
            ("tas_resource_flavor_controller", "", "ResourceFlavor/a"),
            ("clusterqueue-reconciler", "", "ClusterQueue/a"),
            ("job", "team", "Job/team/a"),
            ("rayjob", "team", "RayJob/team/a"),
            ("v1_pod", "team", "Pod/team/a"),
            ("v1_pod", "group/team", "PodGroup/team/a"),
            ("cert-rotator", "team", "Object/team/a"),
        ] {
            assert_eq!(reconciled(controller, namespace, "a").to_string(), object);
        }
    }

    #[test]
    fn each_try_counts_once_and_half_a_line_waits_for_its_end() {
        let (mut file, mut log) = (tempfile::NamedTempFile::new().unwrap(), Log::default());
        let mut read = |text: &str| {
            file.write_all(text.as_bytes()).unwrap();
            let failures = log.read_on(file.path().into()).into_iter();
            Vec::from_iter(failures.map(|it| format!("{} {} {}", it.object, it.times, it.error)))
        };
        let line = |level: &str, id: u8| {
            let request = format!(r#""namespace":"team","name":"a","reconcileID":"{id}""#);
            format!(r#"{{"level":"{level}","logger":"job",{request},"error":"no {id}"}}"#) + "\n"
        };
        let lines = [line("info", 1), line("error", 2), line("error", 2), line("error", 3)];
        assert_eq!(read(&lines.concat()), ["Job/team/a 2 no 3"]);
        assert!(read(r#"{"level":"error","logger":"scheduler","msg":"no","#).is_empty());
        assert_eq!(
            read("\"workload\":{\"name\":\"b\",\"namespace\":\"team\"}}\n"),
            ["Workload/team/b 1 no"]
        );
        assert!(
            read("{\"level\":\"error\",\"logger\":\"setup\",\"msg\":\"no object\"}\n").is_empty()
        );
    }
}
