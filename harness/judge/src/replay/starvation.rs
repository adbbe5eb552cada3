//! The stretches of a history in which the cluster's programs waited for a CPU.

use queueproof_model::{cause::Cause, finding::Severity, history::CpuWait, manifest::Bounds};

use crate::{checks, report::findings::Findings, state::duty::Bound};

/// When each stretch began and ended.
#[derive(Default)]
pub(crate) struct Starvation(Vec<(u64, u64)>);

impl Starvation {
    pub(crate) fn note(&mut self, wait: &CpuWait, ms: u64) {
        if wait.is_starvation() {
            self.0.push((ms.saturating_sub(wait.over_ms), ms));
        }
    }

    fn between(&self, from: u64, to: u64) -> u64 {
        let later = &self.0[self.0.partition_point(|it| it.1 <= from)..];
        let stretches = later.iter().take_while(|it| it.0 < to);
        stretches.map(|it| it.1.min(to).saturating_sub(it.0.max(from))).sum()
    }

    /// A violation that follows a quarter of its bound of starvation proves nothing.
    pub(crate) fn withdraw_findings(&self, bounds: Bounds, out: &mut Findings) {
        for finding in out.all.iter_mut().filter(|it| it.severity == Severity::Violation) {
            let timed_by = match finding.cause {
                Cause::EvictedThoughReady { lately: true } => Some(Bound::Act),
                _ => checks::about(finding.check).timed_by,
            };
            let Some(bound) = timed_by.map(|it| it.ms(bounds)) else { continue };
            let starved = self.between(finding.ms.saturating_sub(bound), finding.ms);
            // The API server refuses the same objects however slow it is.
            let is_refusal = matches!(finding.cause, Cause::StepFailed { refused: true, .. });
            if starved > bound / 4 && !is_refusal {
                finding.severity = Severity::Note;
                out.doubts.push(format!(
                    "{}: {}, but the machine was starved of CPU for {:.0} s of the last {}",
                    finding.object,
                    finding.describe(),
                    starved as f64 / 1000.0,
                    bound / 1000
                ));
                finding.message += ", on a starved machine";
            }
        }
    }
}
