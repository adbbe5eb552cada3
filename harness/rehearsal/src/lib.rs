//! A user's own objects, taken through an upgrade by an installer or by their script.

mod after_upgrade;
mod environment;
mod input;
mod own_queue;
mod path;
mod probes;
mod request;
mod script;
mod seed;
mod spark;
mod story;
mod surroundings;

pub use environment::environment;
pub use request::Rehearsal;
