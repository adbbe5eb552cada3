//! A user's own objects, taken through an upgrade by an installer or by their script, or through an
//! edit of their queues.

mod addresses;
mod after_upgrade;
mod attempt;
mod backlog;
mod commits;
mod dump;
mod edit;
mod environment;
mod input;
mod installation;
mod job_trials;
mod left_out;
mod limits;
mod manifest;
mod operators;
mod own_helm;
mod own_queue;
mod path;
mod planned;
mod probe_kind;
mod probes;
mod request;
mod scenario;
mod script;
mod seed;
mod selectors;
mod spark;
mod story;
mod surroundings;
mod trial_manifest;
mod user_jobs;

pub use environment::environment;
pub use request::{NewFiles, Rehearsal};
