//! Which of two dumps is the earlier. The wrong way round, every loss would look like a gain.

use std::collections::BTreeMap;

use super::snapshot_status;
use crate::{dump::Packed, object::Object};

/// Says why `before` must be the later of the two, if the dumps show that it is.
pub fn wrong_order(before: &[Packed], after: &[Packed]) -> Option<String> {
    let taken = |all| snapshot_status(all)?.text("takenAt").parse::<jiff::Timestamp>().ok();
    if let Some((first, second)) = taken(before).zip(taken(after)) {
        return (first > second)
            .then(|| format!("the first was taken at {first:.0}, and the second at {second:.0}"));
    }
    let earlier = BTreeMap::from_iter(before.iter().filter_map(|it| Some((&it.uid, it.revision?))));
    let mut gone_back = None;
    for object in after.iter().filter(|it| !it.uid.is_empty()) {
        match earlier.get(&object.uid).zip(object.revision) {
            Some((first, second)) if *first < second => return None,
            Some((first, second)) if *first > second => gone_back = Some((object, *first, second)),
            _ => {}
        }
    }
    gone_back.map(|(object, first, second)| {
        format!(
            "{} has resourceVersion {first} in the first, and {second} in the second",
            object.id
        )
    })
}
