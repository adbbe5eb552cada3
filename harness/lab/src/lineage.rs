//! Finds a job's pods and Workloads by asking the API server for their owners. The judge does the
//! same from the history, and neither relies on the other.

use std::collections::BTreeMap;

use anyhow::Result;
use queueproof_api::{Api, Kind};
use queueproof_model::{
    jobs::{self, JobKind, POD_GROUP, pods},
    object::Object,
};
use serde_json::Value;

use crate::job::Job;

/// Those of the objects that the job has made, by way of any number of others.
pub(crate) async fn descendants(api: &Api, job: &Job, objects: Vec<Value>) -> Result<Vec<Value>> {
    // A batch Job and a Spark job are named on all that they have.
    let is_direct = JobKind::of(&job.0).is_none_or(JobKind::is_always_recorded);
    let (mut found, mut owners) = (Vec::new(), BTreeMap::<String, Option<Value>>::new());
    for object in objects {
        let (mut line, mut followed) = (vec![object.clone()], Vec::new());
        while let Some(next) = line.pop() {
            if is_named_on(job, &next) {
                found.push(object);
                break;
            }
            for owner in jobs::owners(&next).into_iter().filter(|_| !is_direct) {
                let uid = owner.text("uid").to_owned();
                if !owners.contains_key(&uid) {
                    let (kind, name) = (Kind::of(owner), owner.text("name"));
                    let read = api.find(&kind, next.namespace(), name);
                    owners.insert(uid.clone(), read.await?.filter(|it| it.uid() == uid));
                }
                // Nothing forbids a cycle of owners.
                if !followed.contains(&uid) {
                    line.extend(owners[&uid].clone());
                    followed.push(uid);
                }
            }
        }
    }
    Ok(found)
}

fn is_named_on(job: &Job, object: &Value) -> bool {
    job.controls(object)
        || POD_GROUP.is_kind_of(&job.0) && pods::group_name(object) == Some(job.0.name())
}
