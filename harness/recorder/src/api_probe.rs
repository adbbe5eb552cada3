//! Times the API server's answers.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use queueproof_api::{Api, Kind};
use tokio::time::{MissedTickBehavior, interval};

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);

/// On a starved machine etcd may still be quick while the API server is not.
#[derive(Default)]
pub(crate) struct ApiProbe {
    /// When the question that it has yet to answer was put.
    pub asked: Cell<Option<Instant>>,
    pub answered_in: Cell<Option<Duration>>,
}

impl ApiProbe {
    pub(crate) async fn keep_asking(&self, api: Api) {
        let mut pulse = interval(HEARTBEAT * 2);
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            pulse.tick().await;
            self.asked.set(Some(Instant::now()));
            let answer = api.find(&Kind::core("Namespace"), "", "default").await;
            self.answered_in
                .set(self.asked.take().filter(|_| answer.is_ok()).map(|it| it.elapsed()));
        }
    }
}
