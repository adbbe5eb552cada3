//! What users would notice of a history, and where two histories of the same steps differ in that.

mod builder;
mod comparison;
mod order;
mod record;
mod ties;
mod traces;

pub(crate) use builder::BehaviourBuilder;
pub use comparison::{Comparison, compare, other_steps};
pub use record::{AT_REST, Aspect, Behaviour, Difference};
