//! The command line. The comments here are its help text.

#[cfg(feature = "clusters")]
mod bench;
mod changing;
#[cfg(feature = "clusters")]
mod places;
mod reading;
#[cfg(feature = "clusters")]
mod running;

use clap::{Parser, Subcommand};
#[cfg(feature = "clusters")]
pub(crate) use {bench::*, places::*, running::*};
pub(crate) use {changing::*, reading::*};

/// Runs a Kueue upgrade on a real cluster, records it and judges the record.
#[derive(Parser)]
#[command(
    name = "queueproof",
    version,
    after_help = "Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run scenarios
    #[cfg(feature = "clusters")]
    Run(Box<Run>),
    /// List the scenarios
    #[cfg(feature = "clusters")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Judge a saved run again, with no cluster
    Check(Check),
    /// Say where two runs of the same steps behaved differently, with no cluster
    Compare(Compare),
    /// Say what a check, a cause or a known deviation means, and what to do
    Explain {
        /// [default: list them all]
        #[arg(value_name = "CHECK|CAUSE|DEVIATION|WARNING")]
        name: Option<String>,
    },
    /// Compare two dumps, with no cluster
    Diff(Diff),
    /// Dump a cluster's queue objects; it only reads
    Snapshot(Snapshot),
    /// Say what an upgrade would do to your cluster, and write its script; it only reads
    Plan(Box<Plan>),
    /// Rewrite your manifests and the manager's configuration for another release
    Convert(Convert),
    /// Carry out a plan; it CHANGES your cluster
    Upgrade(Change),
    /// Return to the release that a plan began on; it CHANGES your cluster
    Rollback(Change),
    /// Record a cluster until Ctrl-C or the end of a command, and judge it; it only reads
    Watch(Watch),
    /// Take your own objects through an upgrade, your own script, or an edit of the queues
    #[cfg(feature = "clusters")]
    Rehearse(Box<Rehearse>),
    /// Play generated histories on Kueue, and shrink those that fail or on which two releases differ
    #[cfg(feature = "clusters")]
    Explore(Box<Explore>),
    /// Manage the store of subjects and tools
    #[command(subcommand)]
    #[cfg(feature = "clusters")]
    Artifacts(Artifacts),
    /// Say what this machine lacks
    #[cfg(feature = "clusters")]
    Doctor(Cluster),
    /// Remove what killed runs left
    #[cfg(feature = "clusters")]
    Clean {
        /// Also stop the clusters that `run --keep` left running
        #[arg(long)]
        kept: bool,
    },
    /// Measure the harness's speed; all the figures take hours
    #[cfg(feature = "clusters")]
    Bench(Bench),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}
