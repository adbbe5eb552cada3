//! Each check on small written histories: one in which it fails, and those that only look wrong.

mod admission;
mod deadlines;
mod lapses;
mod nodes;
mod objects;
mod preservation;
mod properties;
mod rehearsal;
mod release;
mod rules;
mod runbook;
mod settings;
mod spark;
mod story;
mod verdicts;
