//! Can the API server call Kueue?

use queueproof_model::{health::Health, history::Event};

use super::checker::*;

pub(super) const ABOUT: About = About {
    follows: &[Topic::Event, Topic::Dumps],
    holds_when: "At the end of a rehearsal or a watch, and in a snapshot, Kueue has admission \
        webhooks, and each Service of its webhooks selects a ready pod.",
    what_to_do: "Compare the Service's selector and ports with the manager's pod. A renamed Helm \
        release or an old install may have left a Service, or a webhook configuration, that leads \
        nowhere.",
    needs_every_write: false,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct WebhooksReachable;

impl Checker for WebhooksReachable {
    fn on(&mut self, _: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Event(Event::Health(health)) => check_health(health, out),
            Change::Dumps(dumps) => dumps.health().iter().for_each(|it| check_health(it, out)),
            _ => {}
        }
    }
}

fn check_health(health: &Health, out: &mut Findings) {
    for service in &health.webhook_services {
        out.exercise(Check::WebhooksReachable);
        if let Some(problem) = service.problem.clone() {
            out.violation(&service.object, Cause::NoWebhookEndpoint { problem });
        }
    }
    if health.has_admission_webhooks == Some(false) {
        out.violation("Manager", Cause::NoAdmissionWebhook);
    }
}
