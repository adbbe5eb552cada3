//! A job that is deactivated stays so.

use proptest::{collection::vec, prelude::*};
use queueproof_judge::Check::*;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

fn numbered(workload: Value, number: usize) -> Value {
    workload.with("metadata.uid", json!(format!("w{number}")))
}

fn inactive(workload: Value) -> Value {
    workload.with("spec.active", json!(false))
}

#[test]
fn a_stateful_set_does_not_come_back_under_a_new_workload_unless_it_is_edited() {
    let (server, member) = (stateful_set(), |number| {
        owned_by(numbered(group_member("db-0", "db"), 10 + number), &stateful_set())
    });
    let workload = |number| numbered(group_workload("db", &[member(number)]), number);
    let story = Story::new()
        .put([server.clone(), member(0), workload(0), inactive(workload(0))])
        .delete(member(0))
        .delete(workload(0))
        .wait(1);
    story.clone().put([member(1), workload(1)]).fails(
        DeactivationHolds,
        "Workload/team/db",
        "StatefulSet/team/db, which was deactivated",
    );
    let scaled = story.put([server.with("spec.replicas", json!(2)), member(1), workload(1)]);
    assert!(scaled.codes(DeactivationHolds, 0).is_empty());
}

#[test]
fn a_workload_that_kueue_writes_anew_is_not_thereby_activated() {
    let story = Story::new().put([job("a"), inactive(waiting("a", "main", 1))]);
    let resumed = |cpu| {
        story
            .clone()
            .put([waiting("a", "main", cpu), admitted("a", "main", cpu)])
            .codes(DeactivationHolds, 0)
            .len()
    };
    assert_eq!([resumed(1), resumed(2)], [0, 1]);
}

#[test]
fn a_workload_that_is_marked_for_deactivation_is_deactivated() {
    let marked = task("a", "main", 1, 0).running().says(
        "DeactivationTarget",
        true,
        "RequeuingLimitExceeded",
        0,
    );
    Story::new().put([marked]).wait(THE_BOUND).fails(
        DeactivationHolds,
        "Workload/team/a",
        "RequeuingLimitExceeded",
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    Deactivate,
    Activate,
    NewWorkload,
    NewJob,
    Admit,
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn quota_is_forbidden_while_any_earlier_workload_of_the_job_is_left_deactivated(
        acts in vec(prop::sample::select(&[Act::Deactivate, Act::Activate, Act::NewWorkload, Act::NewWorkload, Act::NewJob, Act::Admit, Act::Admit][..]), 0..9),
    ) {
        let the_job = |number: usize| job("a").with("metadata.uid", json!(format!("j{number}")));
        // Each Workload that there has been: its job, and whether it is active.
        let (mut all, mut is_lost) = (vec![(0, true)], false);
        let mut story = Story::new().put([the_job(0), owned_by(numbered(waiting("a", "main", 1), 0), &the_job(0))]);
        for act in acts {
            let (last, job) = (all.len() - 1, all[all.len() - 1].0);
            match act {
                // To activate its Workload is to resume the job.
                Act::Activate if !all[last].1 => all.iter_mut().for_each(|it| it.1 = true),
                Act::Deactivate => all[last].1 = false,
                Act::NewWorkload | Act::NewJob => {
                    story = story.delete(waiting("a", "main", 1));
                    all.push((job + usize::from(act == Act::NewJob), true));
                }
                Act::Activate | Act::Admit => {}
            }
            let (number, (job, is_active)) = (all.len() - 1, all[all.len() - 1]);
            let own = |it: Value| owned_by(numbered(it, number), &the_job(job)).with("spec.active", json!(is_active));
            story = story.put([the_job(job)]).put((act == Act::Admit).then(|| own(admitted("a", "main", 1)))).put([own(waiting("a", "main", 1))]);
            is_lost |= act == Act::Admit && is_active && all[..number].contains(&(job, false));
        }
        prop_assert_eq!(!story.codes(DeactivationHolds, 0).is_empty(), is_lost);
    }
}
