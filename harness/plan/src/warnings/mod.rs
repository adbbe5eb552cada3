//! What an upgrade would do to this cluster. Each warning is one entry among the `RULES` of one file.

mod api;
mod clients;
mod faults;
mod fleet;
mod installer;
mod neighbours;
mod rule;
mod settings;
mod upgrade;
mod wake_ups;
mod work;

pub(crate) use faults::{KNOWN_DIFFERENCE, KNOWN_FAULT};
pub(crate) use fleet::MISSING_CLUSTERS;
pub use rule::{Answer, AnsweredNote, Level, Note, Rule, Warning, WarningId};
pub(crate) use upgrade::{MANAGER, Upgrade};
pub use wake_ups::TOPOLOGY_NAME;
pub(crate) use wake_ups::keep_asleep;
pub use work::SPARK_RESTARTS;

/// Within a level, warnings are in this order.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let all = [
        wake_ups::RULES,
        installer::RULES,
        fleet::RULES,
        neighbours::RULES,
        work::RULES,
        api::RULES,
        settings::RULES,
        clients::RULES,
        faults::RULES,
    ];
    all.into_iter().flatten()
}
