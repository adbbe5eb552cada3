//! Does the history bear out what the scenario claims for a rule?

use queueproof_model::{
    claim::{Claim, Predicate},
    finding::{Finding, Severity},
    history::{Event, Intent},
    object::ObjectId,
};
use wildmatch::WildMatch;

use super::checker::*;
use crate::view::Id;

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::Event],
    holds_when: "What a scenario claims for a rule about admission comes true.",
    what_to_do: "The finding names the rule. The page of rules says what each demands, and which \
        scenario tries it.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: false,
};

pub(super) type AdmissionRules = Rules<false>;

struct Order {
    predicates: Vec<Predicate>,
    were_true: Vec<bool>,
    next: usize,
}

struct Case {
    rule: Id,
    check: Check,
    orders: Vec<Order>,
    forbidden: Vec<Predicate>,
    deviations: Vec<String>,
    /// How many findings there were when it began.
    earlier_findings: usize,
    /// Counts the predicates seen, so that each has the whole bound.
    progress: u64,
}

#[derive(Default)]
pub(super) struct Rules<const IS_OF_RELEASE: bool> {
    /// One of either check, so that each knows where a case ends.
    case: Option<Case>,
}

impl<const IS_OF_RELEASE: bool> Rules<IS_OF_RELEASE> {
    fn own_case(&mut self) -> Option<&mut Case> {
        let own = if IS_OF_RELEASE { Check::ReleaseRules } else { Check::AdmissionRules };
        self.case.as_mut().filter(|it| it.check == own)
    }
}

impl<const IS_OF_RELEASE: bool> Checker for Rules<IS_OF_RELEASE> {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let Change::Event(event) = change else {
            return self.own_case().into_iter().for_each(|it| it.look(now, out));
        };
        match (event, self.case.is_some()) {
            (Event::Intent(Intent::Rule { name, check }), false) => {
                self.case = Some(Case {
                    rule: ObjectId::new("Rule", "", name).into(),
                    check: *check,
                    orders: Vec::new(),
                    forbidden: Vec::new(),
                    deviations: Vec::new(),
                    earlier_findings: out.all.len(),
                    progress: 0,
                });
            }
            (Event::Intent(Intent::Claims(claim)), true) => {
                self.own_case().into_iter().for_each(|it| it.claim(now, claim, out))
            }
            (Event::Intent(Intent::RuleEnds), true) => {
                self.own_case().into_iter().for_each(|it| it.end(out));
                self.case = None;
            }
            (Event::Intent(Intent::Rule { .. } | Intent::Claims(_) | Intent::RuleEnds), _) => out
                .doubt(
                    "the history has a claim outside a rule's case, or a case inside another"
                        .into(),
                ),
            (Event::End, _) => out
                .undecided
                .extend(self.own_case().map(|it| format!("the case of {} goes on", it.rule))),
            _ => {}
        }
    }

    fn owed(&mut self, _: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Cluster = scope else { return };
        duties.extend(self.own_case().and_then(|case| {
            let duty = Duty::of_anyone(&case.rule, case.awaited()?);
            Some(Duty { check: case.check, round: case.progress, ..duty })
        }));
    }
}

impl Case {
    fn violation(&self, cause: Cause, out: &mut Findings) {
        out.add_once(Severity::Violation, Finding::new(self.check, self.rule.to_string(), cause));
    }

    fn claim(&mut self, now: Context, claim: &Claim, out: &mut Findings) {
        out.exercise(self.check);
        match claim.clone() {
            Claim::InOrder(predicates) => {
                let is_true =
                    |(index, it): (_, &Predicate)| index > 0 && now.cluster.matching(it).is_some();
                let were_true = predicates.iter().enumerate().map(is_true).collect();
                self.orders.push(Order { predicates, were_true, next: 0 });
            }
            Claim::Never(predicate) => self.forbidden.push(predicate),
            Claim::Shows(id) if out.known_deviations.iter().any(|it| it.id == id) => {
                self.deviations.push(id);
            }
            Claim::Shows(_) => {}
            Claim::Answer { request, refusal, wanted } => {
                wrong_answer(request, refusal, wanted)
                    .into_iter()
                    .for_each(|it| self.violation(it, out));
            }
        }
        self.look(now, out);
    }

    fn look(&mut self, now: Context, out: &mut Findings) {
        for predicate in self.forbidden.iter().filter(|it| now.cluster.matching(it).is_some()) {
            self.violation(Cause::ForbiddenState { state: predicate.to_string() }, out);
        }
        for mut order in std::mem::take(&mut self.orders) {
            let (before, broken) = (order.next, order.advance(now));
            self.progress += (order.next - before) as u64;
            match broken {
                Some(cause) => self.violation(cause, out),
                None if order.next < order.predicates.len() => self.orders.push(order),
                None => {}
            }
        }
    }

    fn awaited(&self) -> Option<Cause> {
        let order = self.orders.first()?;
        Some(Cause::NeverCameTrue { state: order.predicates[order.next].to_string() })
    }

    fn end(&self, out: &mut Findings) {
        let found = &out.all[self.earlier_findings..];
        let awaited = self.awaited().filter(|_| !found.iter().any(|it| it.check == self.check));
        let mut missing = self.deviations.clone();
        missing.retain(|id| !found.iter().any(|it| it.deviation.as_ref() == Some(id)));
        if let Some(awaited) = awaited {
            out.doubt(format!("{}: its case ends too soon to tell: {awaited}", self.rule));
        }
        for deviation in missing {
            self.violation(Cause::DeviationMissing { deviation }, out);
        }
        if !out.rules.contains(&self.rule.name) {
            out.rules.push(self.rule.name.clone());
        }
    }
}

impl Order {
    /// Moves past the predicates that have just come true, and says if one came before its turn.
    fn advance(&mut self, now: Context) -> Option<Cause> {
        let are_true: Vec<_> =
            self.predicates.iter().map(|it| now.cluster.matching(it).is_some()).collect();
        let were_true = std::mem::replace(&mut self.were_true, are_true.clone());
        let came_true = |index: &usize| are_true[*index] && !were_true[*index];
        while self.next < self.predicates.len() && came_true(&self.next) {
            self.next += 1;
        }
        let early = (self.next..self.predicates.len()).find(came_true)?;
        let [early, awaited] = [early, self.next].map(|it| self.predicates[it].to_string());
        Some(Cause::OutOfOrder { early, awaited })
    }
}

fn wrong_answer(request: String, said: Option<String>, wanted: Option<String>) -> Option<Cause> {
    match (said, wanted) {
        (None, None) => None,
        (Some(said), None) => Some(Cause::RequestRefused { request, said }),
        (None, Some(wanted)) => Some(Cause::RequestAccepted { request, wanted }),
        (Some(said), Some(wanted)) => (!WildMatch::new(&wanted).matches(&said))
            .then_some(Cause::RequestRefusedOtherwise { request, wanted, said }),
    }
}
