//! The flags of `bench`.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, ValueEnum, builder::RangedU64ValueParser};

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Figure {
    /// `check` on a long history, beside jq
    Check,
    /// `check` with ten times the Workloads, the queues, the depth of Cohorts, the pods of a job or the nodes
    Growth,
    /// `diff` of large dumps, beside jq
    Diff,
    /// `plan` with 50,000 Workloads, beside jq
    Plan,
    /// The memory of a `watch`, beside one that is a tenth as long
    Watch,
    /// `explore`, beside a cluster for each history
    Explore,
    /// upgrade-5.1 beside a script, and our share of its time
    Upgrade,
    /// upgrade-5.1 on the embedded provider, beside kind
    Kind,
    /// upgrade-5.1 with 1,060 and with 10,600 objects
    Scale,
    /// The scenarios together, beside one by one
    Suite,
    /// Whether many runs agree, with every core kept busy in a third of them
    Flakes,
}

#[derive(Args)]
pub(crate) struct Bench {
    /// [default: all]
    #[arg(value_name = "FIGURE")]
    pub(crate) figures: Vec<Figure>,
    /// For the run folders; it must be new or empty [default: under queueproof-runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// For check
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pub(crate) events: usize,
    /// For diff
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = RangedU64ValueParser::<usize>::new().range(1000..))]
    pub(crate) objects: usize,
    /// For growth: the smaller number
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = RangedU64ValueParser::<usize>::new().range(40..=1_000_000))]
    pub(crate) workloads: usize,
    /// For the longer watch, and for each side of explore
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = RangedU64ValueParser::<u64>::new().range(1..=86_400))]
    pub(crate) duration: u64,
    /// For flakes
    #[arg(long, value_name = "N", default_value = "30")]
    pub(crate) rounds: NonZeroUsize,
    /// For suite and flakes: only those that match
    #[arg(long, value_name = "PATTERN")]
    pub(crate) scenario: Vec<String>,
}
