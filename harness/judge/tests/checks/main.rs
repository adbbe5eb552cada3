//! Each check on small written histories: one in which it fails, and those that only look wrong.

mod admission;
mod backoff;
mod deadlines;
mod false_alarms;
mod lapses;
mod nodes;
mod objects;
mod old_work;
mod preservation;
mod properties;
mod rehearsal;
mod release;
mod rules;
mod runbook;
mod settings;
mod spark;
mod starvation;
mod story;
mod upgrades;
mod verdicts;
