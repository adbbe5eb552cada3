//! Does the history bear out what the scenario claims for a rule?

use wildmatch::WildMatch;

use super::{
    Moment, Tally,
    duties::{Duties, Duty},
};
use crate::{
    Check,
    claim::{Claim, Sign},
    history::Intent,
    object::ObjectId,
};

struct Order {
    signs: Vec<Sign>,
    were_true: Vec<bool>,
    next: usize,
}

struct Case {
    rule: ObjectId,
    check: Check,
    orders: Vec<Order>,
    forbidden: Vec<Sign>,
    deviations: Vec<String>,
    /// How many findings there were when it began.
    earlier_findings: usize,
    /// Counts the signs seen, so that each has the whole bound.
    progress: u64,
}

#[derive(Default)]
pub(crate) struct Rules {
    case: Option<Case>,
    /// The rules of which a case ran to its end.
    pub(crate) ran: Vec<String>,
}

impl Rules {
    pub(crate) fn declare(&mut self, now: Moment, intent: &Intent, tally: &mut Tally) {
        match (intent, &mut self.case) {
            (Intent::Rule { name, check }, None) => {
                self.case = Some(Case {
                    rule: ObjectId::new("Rule", "", name),
                    check: *check,
                    orders: Vec::new(),
                    forbidden: Vec::new(),
                    deviations: Vec::new(),
                    earlier_findings: tally.findings.len(),
                    progress: 0,
                });
            }
            (Intent::Claims(claim), Some(case)) => case.claim(now, claim, tally),
            (Intent::RuleEnds, Some(case)) => {
                case.end(tally);
                self.ran.extend(
                    self.case.take().map(|it| it.rule.name).filter(|it| !self.ran.contains(it)),
                );
            }
            (Intent::Rule { .. } | Intent::Claims(_) | Intent::RuleEnds, _) => {
                tally.doubts.push(
                    "the history has a claim outside a rule's case, or a case inside another"
                        .into(),
                );
            }
            _ => {}
        }
    }

    pub(crate) fn on_write(&mut self, now: Moment, tally: &mut Tally) {
        if let Some(case) = &mut self.case {
            case.look(now, tally);
        }
    }

    pub(crate) fn owe(&self, duties: &mut Duties) {
        let Some(case) = &self.case else { return };
        if let Some(problem) = case.awaited() {
            let duty = Duty { problem, needs_leader: false, round: case.progress };
            duties.insert((case.check, case.rule.clone()), duty);
        }
    }

    /// The rule whose case has begun and not ended.
    pub(crate) fn unfinished(&self) -> Option<&ObjectId> {
        self.case.as_ref().map(|it| &it.rule)
    }
}

impl Case {
    fn claim(&mut self, now: Moment, claim: &Claim, tally: &mut Tally) {
        tally.exercise(self.check);
        match claim.clone() {
            Claim::InOrder(signs) => {
                let is_true =
                    |(index, it): (_, &Sign)| index > 0 && it.witnesses(now.world).is_some();
                let were_true = signs.iter().enumerate().map(is_true).collect();
                self.orders.push(Order { signs, were_true, next: 0 });
            }
            Claim::Never(sign) => self.forbidden.push(sign),
            Claim::Shows(id) if tally.known_deviations.iter().any(|it| it.id == id) => {
                self.deviations.push(id);
            }
            Claim::Shows(_) => {}
            Claim::Answer { request, refusal, wanted } => {
                if let Some(problem) = wrong_answer(refusal, wanted) {
                    tally.violation(self.check, &self.rule, format!("{request} {problem}"));
                }
            }
        }
        self.look(now, tally);
    }

    fn look(&mut self, now: Moment, tally: &mut Tally) {
        for sign in self.forbidden.iter().filter(|it| it.witnesses(now.world).is_some()) {
            tally.violation(self.check, &self.rule, format!("{sign}, which must never be so"));
        }
        self.orders.retain_mut(|order| {
            let before = order.next;
            let broken = order.advance(now).map(|it| tally.violation(self.check, &self.rule, it));
            self.progress += (order.next - before) as u64;
            broken.is_none() && order.next < order.signs.len()
        });
    }

    fn awaited(&self) -> Option<String> {
        let order = self.orders.first()?;
        Some(format!("it has not come true that {}", order.signs[order.next]))
    }

    fn end(&self, tally: &mut Tally) {
        let found = &tally.findings[self.earlier_findings..];
        if let Some(awaited) =
            self.awaited().filter(|_| !found.iter().any(|it| it.check == self.check))
        {
            tally.doubts.push(format!("{}: its case ends too soon to tell: {awaited}", self.rule));
        }
        let mut missing = self.deviations.clone();
        missing.retain(|id| !found.iter().any(|it| it.deviation.as_ref() == Some(id)));
        for id in missing {
            let message = format!(
                "the known deviation {id} did not show; if it is mended, take it off the release table"
            );
            tally.violation(self.check, &self.rule, message);
        }
    }
}

impl Order {
    /// Moves past the signs that have just come true, and says if one came before its turn.
    fn advance(&mut self, now: Moment) -> Option<String> {
        let are_true: Vec<_> =
            self.signs.iter().map(|it| it.witnesses(now.world).is_some()).collect();
        let were_true = std::mem::replace(&mut self.were_true, are_true.clone());
        let came_true = |index: &usize| are_true[*index] && !were_true[*index];
        while self.next < self.signs.len() && came_true(&self.next) {
            self.next += 1;
        }
        let early = (self.next..self.signs.len()).find(came_true)?;
        Some(format!("{} before {}", self.signs[early], self.signs[self.next]))
    }
}

fn wrong_answer(refusal: Option<String>, wanted: Option<String>) -> Option<String> {
    match (refusal, wanted) {
        (None, None) => None,
        (Some(refusal), None) => Some(format!("must be accepted, and was refused: {refusal}")),
        (None, Some(wanted)) => Some(format!("must be refused with {wanted:?}, and was accepted")),
        (Some(refusal), Some(wanted)) => (!WildMatch::new(&wanted).matches(&refusal))
            .then(|| format!("must be refused with {wanted:?}, and was refused with: {refusal}")),
    }
}
