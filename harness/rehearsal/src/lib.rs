//! A user's own objects, taken through an upgrade by an installer or by their script, or through an
//! edit of their queues. `run.rs` shows the course of a rehearsal, and `stages.rs` its part on a cluster.

mod addresses;
mod after_upgrade;
mod autoscaler;
mod backlog;
mod commits;
mod differences;
mod dispatched;
mod dump;
mod edit;
mod environment;
mod fleet;
mod input;
mod installation;
mod job_trials;
mod left_out;
mod limits;
mod load;
mod manifest;
mod operators;
mod own_queue;
mod planned;
mod probe_kind;
mod probes;
mod provisioning;
mod refusal;
mod request;
mod run;
mod script;
mod seed;
mod selectors;
mod stages;
mod surroundings;
mod trial_manifest;
mod user_jobs;

pub use environment::environment;
pub use request::{NewFiles, Rehearsal};
