//! A fleet's plan for a terminal, a change request and a program.

use serde_json::{Value, json};

use super::{FleetPlan, MANAGER, Move};
use crate::{
    text::{FORMAT, escaped},
    warnings::Level,
};

impl FleetPlan {
    fn title(&self) -> String {
        let (workers, to) = (self.saved.workers.join(", "), &self.plans[MANAGER].route.to().name);
        format!("A MultiKueue manager and its workers {workers}, to Kueue {to}")
    }

    /// What is wrong today, and what was taken for granted.
    fn remarks(&self) -> Vec<String> {
        let broken = self.broken.iter().map(|(worker, obstacle)| {
            let (title, harm) = (self.saved.title(*worker), obstacle.harm());
            format!("The manager and {title} do not work together today: {harm}. Each hop leaves them no worse.")
        });
        broken.chain(self.assumptions.iter().map(|it| format!("Assumed: {it}"))).collect()
    }

    /// The sentences that follow a hop's title.
    fn details(&self, hop: Move) -> Vec<String> {
        let mut all = Vec::from_iter(hop.drain.map(|it| {
            format!(
                "It begins only once {} has ended on the manager. {} {}",
                it.what(),
                it.harm(),
                it.advice()
            )
        }));
        let at =
            |stop| self.gates.iter().filter(move |it| (it.cluster, it.stop) == (hop.cluster, stop));
        let is_off = |stop, gate| at(stop).any(|it| it.gate == gate);
        let set = at(hop.stop).filter(|it| !is_off(hop.stop - 1, it.gate));
        all.extend(
            set.map(|it| format!("It sets the gate {}=false. Otherwise {}.", it.gate, it.harm)),
        );
        let taken_off = at(hop.stop - 1).filter(|it| !is_off(hop.stop, it.gate));
        all.extend(taken_off.map(|it| format!("It takes {}=false off again.", it.gate)));
        all
    }

    fn hops(&self) -> impl Iterator<Item = (usize, String, Vec<String>)> {
        (1..)
            .zip(&self.saved.moves)
            .map(|(number, it)| (number, self.saved.hop_title(*it, false), self.details(*it)))
    }

    /// The hops and the warnings that need a decision, each in one line.
    pub fn lines(&self) -> Vec<String> {
        let hops = self.hops().map(|(number, title, details)| {
            [format!("Hop {number}: {title}."), details.join(" ")].join(" ")
        });
        let warnings = self.moving().flat_map(|(place, plan)| {
            plan.warnings.iter().filter(|it| it.level <= Level::Decide).map(move |it| {
                format!("{} on {}, {}", it.level, self.saved.title(place), it.in_one_line())
            })
        });
        self.remarks()
            .into_iter()
            .chain(hops.map(|it| it.trim_end().into()))
            .chain(warnings)
            .collect()
    }

    pub fn as_text(&self) -> String {
        let mut text = String::new();
        for (place, plan) in self.moving() {
            text += &format!("== On {} ==\n{}\n", self.saved.title(place), plan.as_text());
        }
        text += &format!("== {} ==\n", self.title());
        text.extend(self.remarks().iter().map(|it| format!("{it}\n")));
        text += if self.saved.moves.is_empty() {
            "Each is there already.\n"
        } else {
            "Hops, in this order:\n"
        };
        for (number, title, details) in self.hops() {
            text += &format!("  {number}. {title}\n");
            text.extend(details.iter().map(|it| format!("     {it}\n")));
        }
        text
    }

    pub(super) fn as_markdown(&self) -> String {
        let mut text = format!("# {}\n\n", escaped(&self.title()));
        text.extend(self.remarks().iter().map(|it| format!("{}\n\n", escaped(it))));
        text += "## Hops\n\nRun `upgrade.sh`, which takes these hops in order, each in its cluster's own context. \
            The manager works with each worker after every hop, so `--until` and a hop's number pauses there for as long as you like.\n\n";
        for (number, title, details) in self.hops() {
            text +=
                format!("{number}. **Take {}.** {}", escaped(&title), escaped(&details.join(" ")))
                    .trim_end();
            text += "\n";
        }
        text += "\n## The way back\n\nRun `rollback.sh`, which undoes the hops from the last to the first.\n\n";
        for (number, hop) in self.saved.moves.iter().enumerate().rev() {
            let drain = hop.drain_back.map(|it| format!(", once {} has ended", it.what()));
            let title = escaped(&self.saved.hop_title(*hop, true));
            text += &format!("- Hop {}: take {title}{}.\n", number + 1, drain.unwrap_or_default());
        }
        text += "\n## Each cluster's own plan\n\n";
        for (place, plan) in self.moving() {
            let (title, folder) = (escaped(&self.saved.title(place)), self.saved.folder(place));
            let decision =
                if plan.needs_a_decision() { " needs a decision" } else { " needs no decision" };
            text += &format!("- [The plan of {title}]({}/plan.md){decision}.\n", folder.display());
        }
        text
    }

    pub fn as_json(&self) -> Value {
        let hop = |it: &Move| {
            let stops = &self.saved.plans[it.cluster].stops;
            let gates =
                self.gates.iter().filter(|own| (own.cluster, own.stop) == (it.cluster, it.stop));
            json!({
                "worker": self.saved.worker(it.cluster),
                "from": stops[it.stop - 1].name,
                "to": stops[it.stop].name,
                "drain": it.drain,
                "gates_off": Vec::from_iter(gates.map(|it| it.gate)),
            })
        };
        let workers = self.saved.workers.iter().zip(&self.plans[1..]);
        json!({
            "format": FORMAT,
            "to": self.plans[MANAGER].route.to().name,
            "needs_a_decision": self.needs_a_decision(),
            "remarks": self.remarks(),
            "hops": Vec::from_iter(self.saved.moves.iter().map(hop)),
            "manager": self.plans[MANAGER].as_json(),
            "workers": Value::from_iter(workers.map(|(name, plan)| (name, plan.as_json()))),
        })
    }
}
