//! Draws what befalls the workers of a fleet, and the links to them.

use queueproof_lab::steps::{Entry, Fault, History, Step};

use super::Rng;

/// The `workerLostTimeout` of a generated fleet, in seconds.
pub(super) const LOST_AFTER: u16 = 15;

pub(crate) fn worker_name(place: usize) -> String {
    format!("worker-{}", place + 1)
}

pub(super) fn add(rng: &mut Rng, History { steps, .. }: &mut History, workers: usize) {
    let any_worker = |rng: &mut Rng| worker_name(rng.number(0..=workers as u32 - 1) as usize);
    // A worker that drains its queue evicts work behind the manager's back.
    let place = rng.chance(0.5).then(|| any_worker(rng));
    let stops =
        steps.iter_mut().filter(|it| matches!(it.step, Step::Stop { .. } | Step::Resume(_)));
    stops.for_each(|it| it.worker.clone_from(&place));
    if rng.chance(0.3) {
        let worker = rng.chance(0.5).then(|| any_worker(rng));
        let at = rng.number(2..=steps.len() as u32) as usize;
        steps.insert(at, Entry { worker, ..Step::Fault(Fault::Restart).into() });
    }
    if rng.chance(0.8) {
        let (worker, at) = (any_worker(rng), rng.number(1..=steps.len() as u32 - 1) as usize);
        let end = (at + rng.number(0..=3) as usize).min(steps.len());
        let pause = Step::Wait(rng.pick([2, LOST_AFTER / 2, LOST_AFTER + 5]));
        steps.splice(end..end, [pause.into(), Step::Mend(worker.clone()).into()]);
        steps.insert(at, Step::Cut(worker).into());
    }
}
